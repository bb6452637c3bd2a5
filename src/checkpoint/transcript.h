#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace quern {

/// How GGUF's copy of a tensor differs from a folder's.
struct GgufChange {
    Tensor applied_to(Tensor tensor) const;
    GgufChange inverse() const;

    /// GGUF's row i is the folder's row_order[i]. A vector's elements count as rows. Empty if the order is the same.
    std::vector<int> row_order{};
    float factor = 1;
    std::vector<int> column_order{};  ///< Likewise.
};

/// A tensor, or a stack of matrices, that a family asked for.
struct Binding {
    /// Every full name that a folder may give it. A "#" stands for a matrix's place in the stack.
    std::vector<std::string> folder_names() const;

    std::string gguf_name{};                 ///< Empty if GGUF has no such tensor.
    std::vector<std::string> folder_path{};  ///< Each component lists its spellings, as a Name does.
    /// As the family got them: one tensor, or each matrix of a stack.
    std::vector<Tensor> parts{};
    bool is_stack = false;
    /// The name stands for another binding's tensor, as a tied head's does.
    bool is_alias = false;
};

/// What a family read from a checkpoint, in the terms of both formats. It is all that the GGUF writer needs to know of
/// the family, and lets an adapter that was made for one format meet a model in the other.
struct Transcript {
    /// The identity unless one was declared.
    GgufChange change_of(const Binding& binding) const;

    Checkpoint::Format format = Checkpoint::Format::Gguf;
    std::string architecture;  ///< As GGUF calls the family.

    std::vector<Binding> bindings;
    std::vector<Binding> ignored;               ///< Only names, each of a tensor or of a group of them.
    std::map<std::string, GgufChange> changes;  ///< By the start of a GGUF name.
    /// By GGUF name, what GGUF holds in place of the binding of that name, if there is one. Empty for nothing.
    std::map<std::string, std::optional<Tensor>> replacements;

    // Each by its GGUF key, without the architecture. They are kept for folders alone.
    Metadata::Entries settings;
    Metadata::Entries declared;  ///< These win. A null keeps a key out.
    /// What a folder says and GGUF has no key for, by whole "quern." keys.
    Metadata::Entries own_settings;
};

}  // namespace quern
