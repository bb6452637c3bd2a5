// Block decoding and F16 rounding against the gguf and numpy packages. The expected values are in a GGUF file, which
// is why these tests are here and not beside quant/.
#include "quant/decode.h"

#include <gtest/gtest.h>

#include "checkpoint/gguf.h"
#include "support/random_tensors.h"

namespace quern {
namespace {

std::vector<float> values_of(const Tensor& tensor) {
    std::vector<float> values(tensor.elements());
    decode(tensor.type, tensor.bytes.data(), values);
    return values;
}

TEST(Decode, EachTypeEqualsTheGgufPackage) {
    const TensorMap tensors = read_gguf("tests/data/numeric/blocks.gguf").tensors;
    for (const TensorType type : test::every_type()) {
        if (type == TensorType::F32) continue;
        const std::string name = type_name(type);
        EXPECT_EQ(tensors.at(name).type, type);
        EXPECT_EQ(values_of(tensors.at(name)), values_of(tensors.at(name + ".decoded"))) << name;
    }
}

TEST(Decode, HalvesRoundAsNumpyDoes) {
    const TensorMap tensors = read_gguf("tests/data/numeric/blocks.gguf").tensors;
    std::vector<float> values = values_of(tensors.at("unrounded"));
    for (float& value : values) value = half_to_float(float_to_half(value));
    EXPECT_EQ(values, values_of(tensors.at("rounded")));
}

}  // namespace
}  // namespace quern
