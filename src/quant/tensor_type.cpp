#include "quant/tensor_type.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "quant/formats.h"

namespace quern {

namespace {

struct NamedId {
    uint32_t id;
    std::string_view name;
};

constexpr auto kNames = std::to_array<NamedId>({
    {0, "F32"},      {1, "F16"},     {2, "Q4_0"},     {3, "Q4_1"},   {6, "Q5_0"},    {7, "Q5_1"},   {8, "Q8_0"},
    {9, "Q8_1"},     {10, "Q2_K"},   {11, "Q3_K"},    {12, "Q4_K"},  {13, "Q5_K"},   {14, "Q6_K"},  {15, "Q8_K"},
    {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},
    {23, "IQ4_XS"},  {24, "I8"},     {25, "I16"},     {26, "I32"},   {27, "I64"},    {28, "F64"},   {29, "IQ1_M"},
    {30, "BF16"},    {34, "TQ1_0"},  {35, "TQ2_0"},   {39, "MXFP4"}, {40, "NVFP4"},  {41, "Q1_0"},  {133, "Q6_0"},
});

}  // namespace

std::optional<BlockSize> block_size(TensorType type) {
    std::optional<BlockSize> size;
    format::with(type, [&]<class Format>(Format) { size = {Format::kLayout.weights, Format::kLayout.bytes()}; });
    return size;
}

size_t row_bytes(TensorType type, int64_t columns) {
    const std::optional<BlockSize> block = block_size(type);
    QUERN_ASSERT(block && columns % block->weights == 0);
    return static_cast<size_t>(columns / block->weights) * block->bytes;
}

std::string type_name(TensorType type) {
    const auto id = static_cast<uint32_t>(type);
    const auto* named = std::ranges::find(kNames, id, &NamedId::id);
    return named != kNames.end() ? std::string(named->name) : fmt::format("type {}", id);
}

std::optional<TensorType> parse_type_name(std::string_view name) {
    const auto upper = [](char c) { return c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c; };
    for (const NamedId& named : kNames) {
        if (std::ranges::equal(name, named.name, {}, upper)) return static_cast<TensorType>(named.id);
    }
    return std::nullopt;
}

std::string runnable_type_names() {
    std::string names;
    format::for_each([&]<class Format>(Format) { names += (names.empty() ? "" : ", ") + type_name(Format::kType); });
    return names;
}

}  // namespace quern
