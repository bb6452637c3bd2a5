// Writes GGUF version 3.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "checkpoint/metadata.h"
#include "checkpoint/tensor.h"

namespace quern {

/// Streams one file: the header at once, then each tensor's bytes in the order declared. Until `publish` there is
/// nothing at the path, and whatever was there stays.
///
/// A value keeps its `Metadata::stored_kind`. One without takes the type that llama.cpp expects: U32 for an integer,
/// I32 for a list of them, F32 for reals, and a few keys' own. Integers that do not fit are widened, but never become
/// reals, so set a real-valued key as a double even if it is whole. Nulls are left out, and so are the `split.*` keys,
/// since the file is whole.
class GgufWriter {
public:
    struct Declaration {
        std::string name;
        TensorType type = TensorType::F32;
        Shape shape;
    };

    GgufWriter(const std::filesystem::path& path, const Metadata& metadata, std::span<const Declaration> tensors);

    /// Appends to the first tensor that is not complete. A piece may be any size that stays within that tensor.
    void write(std::span<const std::byte> piece);
    /// Every tensor must be complete.
    void publish();

private:
    void append(std::string_view bytes);
    void align();

    AtomicFile file_;
    int alignment_;
    uint64_t written_ = 0;
    std::vector<uint64_t> awaited_;  // the bytes still to come of each tensor that has any, the next one last
};

}  // namespace quern
