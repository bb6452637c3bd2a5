// Tells apart the GGUF files of a repository, which only their names describe.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/listing.h"
#include "hub/names.h"

namespace quern::hub {

/// One model: a GGUF file, or all the parts of a split one.
struct GgufVariant {
    std::string quant;  ///< In upper case, such as Q4_K_M. Empty if the name holds none.
    std::string label;  ///< What selects it after the colon: `quant` if no other has that, else the first part's path.
    std::vector<RepoFile> parts;
};

/// Leaves out image projectors, importance matrices, and split models with a part missing.
std::vector<GgufVariant> gguf_variants(const Listing& listing);

/// The variant that `quant` spells, in any case: by its label, or by its first part's path or file name.
std::optional<GgufVariant> find_variant(const std::vector<GgufVariant>& variants, std::string_view quant);

/// The one that `name` asks for, or the default. Failing that, the error lists what there is.
GgufVariant choose_variant(const std::vector<GgufVariant>& variants, const HubName& name);

}  // namespace quern::hub
