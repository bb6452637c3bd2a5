#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace quern {

/// How a tensor's elements are stored. The values are GGUF's type ids; a file may hold ones that have no name here.
enum class TensorType : uint32_t {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q5_0 = 6,
    Q8_0 = 8,
    Q4_K = 12,
    Q5_K = 13,
    Q6_K = 14,
    BF16 = 30
};

/// A row is a whole number of blocks.
struct BlockSize {
    int weights = 1;
    int bytes = 0;
};

/// Empty for a type that quern cannot run.
std::optional<BlockSize> block_size(TensorType type);

/// For a type that quern can run, and a row that divides into its blocks.
size_t row_bytes(TensorType type, int64_t columns);

/// Such as "Q4_K". Also names the types that quern only knows of.
std::string type_name(TensorType type);

/// The reverse of `type_name`, in any case. Empty for a name that is no type's.
std::optional<TensorType> parse_type_name(std::string_view name);

/// The types that quern can run, as a list for messages.
std::string runnable_type_names();

}  // namespace quern
