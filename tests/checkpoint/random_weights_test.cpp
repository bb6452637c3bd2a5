#include "checkpoint/random_weights.h"

#include <numeric>

#include "base/files.h"
#include "checkpoint/gguf_writer.h"
#include "quant/decode.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

std::vector<float> row_of(const Tensor& tensor, int64_t row) {
    std::vector<float> values(tensor.shape.back());
    decode(tensor.type, &tensor.bytes[row * row_bytes(tensor.type, tensor.shape.back())], values);
    return values;
}

float dot(const std::vector<float>& a, const std::vector<float>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

class RandomWeights : public testing::Test {
protected:
    test::ScratchFolder folder;
    std::filesystem::path config = folder.write("shape.txt", R"({"model_type": "toy"})");
    Checkpoint checkpoint = with_random_weights(config, TensorType::Q4_K);
};

TEST_F(RandomWeights, SettingsComeFromAFileAFolderOrAGguf) {
    EXPECT_EQ(checkpoint.family(), "toy");
    EXPECT_ERROR(with_random_weights(folder.path(), TensorType::F16), "has no config.json");
    EXPECT_ERROR(with_random_weights(folder.write("m.gguf", "{}"), TensorType::F16), "not a GGUF file");
    const auto blob = folder.write("blob", read_file("tests/data/models/qwen2/model.gguf"));
    for (const std::filesystem::path& path : {blob, std::filesystem::path("tests/data/models/qwen2")}) {
        const Checkpoint found = with_random_weights(path, TensorType::F16);
        EXPECT_EQ(found.family(), "qwen2");
        EXPECT_TRUE(found.tensors.empty());
    }
}

TEST_F(RandomWeights, AGgufsVocabularyIsItsTablesOrElseItsTokenizers) {
    Metadata metadata;
    metadata.set("general.architecture", std::string("toy"));
    metadata.set("tokenizer.ggml.tokens", std::vector<std::string>{"a", "b"});
    const auto size_with = [&](const std::string& tensor) {
        GgufWriter writer(folder.path() / "m.gguf", metadata, {{{tensor, TensorType::F32, {3, 1}}}});
        writer.write(std::vector<std::byte>(3 * sizeof(float)));
        writer.publish();
        return with_random_weights(folder.path() / "m.gguf", TensorType::F16).settings.get<int>("toy.vocab_size");
    };
    EXPECT_EQ(size_with("token_embd.weight"), 3);
    EXPECT_EQ(size_with("other"), 2);
}

TEST_F(RandomWeights, SingleRowsAreF32FromAHalfToOne) {
    for (const Shape& shape : {Shape{1}, Shape{256}, Shape{1, 1, 100'000}}) {
        const Tensor tensor = checkpoint.make_tensor("gain", shape);
        EXPECT_EQ(tensor.type, TensorType::F32);
        EXPECT_THAT(row_of(tensor, 0), testing::Each(testing::AllOf(testing::Ge(0.5F), testing::Le(1.0F))));
    }
}

TEST_F(RandomWeights, OtherRowsHaveAboutUnitLengthInATypeThatFits) {
    const std::vector<std::pair<Shape, TensorType>> cases{{{4, 512}, TensorType::Q4_K},
                                                          {{5, 2048, 96}, TensorType::Q8_0},
                                                          {{1280, 3, 14, 14}, TensorType::F16},
                                                          {{262144, 8960}, TensorType::Q4_K}};
    for (const auto& [shape, type] : cases) {
        const Tensor tensor = checkpoint.make_tensor("matrix", shape);
        EXPECT_EQ(tensor.type, type);
        EXPECT_EQ(tensor.shape, shape);
        EXPECT_EQ(tensor.bytes.size(), stored_bytes(tensor));
        const int64_t last = tensor.elements() / shape.back() - 1;
        float squares = 0;
        for (int i = 0; i < 16; ++i) squares += dot(row_of(tensor, last * i / 15), row_of(tensor, last * i / 15));
        EXPECT_THAT(squares / 16, testing::AllOf(testing::Gt(0.6F), testing::Lt(1.6F))) << shape.back();
    }
}

TEST_F(RandomWeights, ValuesDependOnTheNameAloneAndOutliveEvictionAndTheCheckpoint) {
    for (const Shape& shape : {Shape{2, 256}, Shape{40'000, 256}}) {
        const Tensor first = with_random_weights(config, TensorType::Q4_K).make_tensor("a", shape);
        first.release_rows(0, first.rows());
        EXPECT_NE(row_of(first, 0), row_of(checkpoint.make_tensor("b", shape), 0));
        EXPECT_EQ(row_of(first, shape[0] - 1), row_of(checkpoint.make_tensor("a", shape), shape[0] - 1));
    }
}

// Rows like these make every expert as likely as any other.
TEST_F(RandomWeights, ARoutersRowsAreOfOneLengthAndNearlyOrthogonal) {
    const Tensor router = checkpoint.make_tensor("router", {64, 2048});
    std::vector<std::vector<float>> rows;
    for (int expert = 0; expert < 64; ++expert) {
        const std::vector<float> row = row_of(router, expert);
        for (const std::vector<float>& other : rows) {
            ASSERT_NEAR(dot(row, other) / dot(row, row), 0, 0.12);
        }
        rows.push_back(row);
        ASSERT_NEAR(dot(row, row) / dot(rows.front(), rows.front()), 1, 0.12);
    }
}

}  // namespace
}  // namespace quern
