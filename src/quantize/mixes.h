// The named mixes of types, such as Q4_K_M. They are llama.cpp's, so a name means the same size in both.
#pragma once

#include <string>
#include <string_view>

#include "quant/tensor_type.h"

namespace quern {

/// What a matrix does, as far as any mix cares.
enum class Role { Head, Embedding, Key, Value, AttentionOutput, Down, Other };

/// All that a mix knows of a matrix and its model.
struct Place {
    Role role = Role::Other;
    int layer = 0;   ///< Among the layers that have a matrix of this role.
    int layers = 1;  ///< The count of those.
    int query_heads_per_key = 1;
    int experts = 0;
    bool has_imatrix = false;
};

struct Mix {
    /// By name, in any case. Q3_K, Q4_K and Q5_K mean their _M mixes. Null if there is none.
    static const Mix* find(std::string_view name);
    /// As a list for messages.
    static std::string names();

    /// Whether or not the matrix's rows divide into its blocks.
    TensorType type_at(const Place& place) const;

    std::string_view name;
    int file_type;    ///< GGUF's `general.file_type`.
    TensorType type;  ///< Of most matrices.
};

}  // namespace quern
