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
    Q4_1 = 3,
    MXFP4_OLLAMA = 4,
    Q5_0 = 6,
    Q5_1 = 7,
    Q8_0 = 8,
    Q2_K = 10,
    Q3_K = 11,
    Q4_K = 12,
    Q5_K = 13,
    Q6_K = 14,
    IQ2_XXS = 16,
    IQ2_XS = 17,
    IQ3_XXS = 18,
    IQ1_S = 19,
    IQ4_NL = 20,
    IQ3_S = 21,
    IQ2_S = 22,
    IQ4_XS = 23,
    IQ1_M = 29,
    BF16 = 30,
    TQ1_0 = 34,
    TQ2_0 = 35,
    MXFP4 = 39,
    NVFP4 = 40,
    Q1_0 = 41,
    Q2_0 = 42,
    // ik_llama.cpp's
    Q6_0 = 133,
    IQ1_BN = 134,
    IQ2_BN = 135,
    IQ2_K = 137,
    IQ3_K = 138,
    IQ4_K = 139,
    IQ5_K = 140,
    IQ6_K = 141,
    IQ4_KS = 144,
    IQ2_KS = 145,
    IQ4_KSS = 146,
    Q8_KV = 151,
    IQ5_KS = 152,
    IQ2_KT = 153,
    IQ3_KT = 154,
    IQ4_KT = 155,
    IQ3_KS = 156,
    IQ2_KL = 157,
    IQ1_KT = 158,
    // Internal
    IQ1_S_32 = 0xFFFF0000,
    IQ1_M_32,
    F8_E4M3_32,
    F8_E4M3_128,
    NVFP4_SCALED,
};

/// Such a type holds weights that were rearranged while loading. No file may claim one, or be given one.
constexpr bool is_internal(TensorType type) { return type >= TensorType::IQ1_S_32; }

/// A row is a header, which most types lack, and a whole number of blocks.
struct BlockSize {
    int weights = 1;
    int bytes = 0;
    int header_bytes = 0;
};

/// Empty for a type that quern cannot run.
std::optional<BlockSize> block_size(TensorType type);

/// Whether its weights come in blocks. False for a type that quern cannot run.
bool is_quantized(TensorType type);

/// For a type that quern can run, and a row that divides into its blocks.
size_t row_bytes(TensorType type, int64_t columns);

/// Such as "Q4_K". Also names the types that quern only knows of.
std::string type_name(TensorType type);

/// The reverse of `type_name`, in any case. Empty for a name that is no type's.
std::optional<TensorType> parse_type_name(std::string_view name);

/// Some of the types that quern can run, and where to find the rest, for messages.
std::string runnable_type_names();

}  // namespace quern
