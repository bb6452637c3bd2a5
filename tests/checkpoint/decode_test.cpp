// Block decoding and F16 rounding against the references in conformance/make_block_fixtures.py. Some expected values
// are in a GGUF file, which is why these tests are here and not beside quant/.
#include "quant/decode.h"

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/gguf.h"
#include "support/digest.h"
#include "support/errors.h"
#include "support/random_tensors.h"

namespace quern {
namespace {

std::vector<float> values_of(const Tensor& tensor) {
    std::vector<float> values(tensor.elements());
    decode(tensor.type, tensor.bytes.data(), values);
    return values;
}

// The rows are nothing but random bytes, and enough of them to reach every entry of every codebook.
TEST(Decode, EachTypeHasTheBitsOfItsReference) {
    const auto expected = nlohmann::json::parse(std::ifstream("tests/data/blocks/decoded.json"));
    const size_t rows = expected.at("rows");
    const int64_t columns = expected.at("columns");
    for (const TensorType type : test::every_type()) {
        SCOPED_TRACE(type_name(type));
        const nlohmann::json& reference = expected.at("types").at(type_name(type));
        const size_t size = row_bytes(type, columns);
        EXPECT_EQ(reference.at("id"), type);
        ASSERT_EQ(reference.at("row_bytes"), size);

        std::vector<uint32_t> words(rows * size / 4);
        std::ranges::generate(words, std::mt19937(0));
        std::vector<float> values(rows * columns);
        for (size_t row = 0; row < rows; ++row)
            decode(type, &std::as_bytes(std::span(words))[row * size],
                   std::span(values).subspan(row * columns, columns));
        EXPECT_EQ(reference.at("digest"), test::digest_of(values));
    }
}

TEST(StoredBytes, CountEachRowsHeader) {
    Tensor tensor;
    tensor.type = TensorType::IQ4_KS;
    tensor.shape = {2, 3, 512};
    EXPECT_EQ(stored_bytes(tensor), 6 * (4 + 2 * 136));
}

TEST(StoredBytes, RefuseInternalTypesAndPartBlocks) {
    Tensor tensor;
    tensor.type = TensorType::F8_E4M3_32;
    tensor.shape = {640};
    EXPECT_ERROR(stored_bytes(tensor), "is F8_E4M3_32, which no file may hold");
    tensor.type = TensorType::IQ4_KT;
    tensor.type_name = "IQ4_KT";
    EXPECT_ERROR(stored_bytes(tensor), "IQ4_KT blocks of 256; use a file in another type");
}

TEST(Decode, HalvesRoundAsNumpyDoes) {
    const TensorMap tensors = read_gguf("tests/data/blocks/samples.gguf").tensors;
    std::vector<float> values = values_of(tensors.at("unrounded"));
    for (float& value : values) value = half_to_float(float_to_half(value));
    EXPECT_EQ(values, values_of(tensors.at("rounded")));
}

}  // namespace
}  // namespace quern
