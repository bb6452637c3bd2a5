// Facts of the GGUF format that its reader and writer share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace quern {

constexpr std::string_view kGgufMagic = "GGUF";
constexpr uint32_t kGgufMostAxes = 4;

/// The type of a value in the header. The numbers are the format's.
enum class GgufKind : uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

inline bool starts_as_gguf(std::span<const std::byte> bytes) {
    return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()).starts_with(kGgufMagic);
}

}  // namespace quern
