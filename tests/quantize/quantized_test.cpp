#include "quantize/quantized.h"

#include <cmath>

#include "base/files.h"
#include "quantize/column_kurtosis.h"
#include "quantize/write_model.h"
#include "small_llama.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

using test::recipe_for;
using test::small_llama;

constexpr int kColumn = 37;

/// The root mean square error in one column of some rows.
double column_error(const Checkpoint& model, const Recipe& recipe, const std::string& name, int64_t first = 0) {
    constexpr int64_t kRows = 14;
    const Tensor& tensor = model.tensors.at(name);
    const std::vector<float> exact = tensor.decode_all();
    const std::vector<float> found = quantized(model, recipe).tensors.at(name).decode_all();
    double sum = 0;
    for (int64_t row = first; row < first + kRows; ++row)
        sum += std::pow(found[row * tensor.columns() + kColumn] - exact[row * tensor.columns() + kColumn], 2);
    return std::sqrt(sum / kRows);
}

std::shared_ptr<Importance> importance_of(const std::string& name, size_t columns) {
    auto importance = std::make_shared<Importance>();
    importance->entries[name] = {std::vector(columns, 1.0), {1}};
    return importance;
}

void set_value(Tensor& tensor, size_t index, float value) {
    std::vector<float> values = tensor.decode_all();
    values[index] = value;
    const std::string name = tensor.name;
    tensor = Tensor::of_floats(tensor.shape, values);
    tensor.name = name;
}

TEST(Quantized, AnImportantColumnIsKeptMoreExactly) {
    const std::string name = "blk.0.ffn_down.weight";
    const Checkpoint model = small_llama({});
    for (const char* mix : {"Q4_0", "Q4_K_S", "IQ4_XS", "Q2_K"}) {
        Recipe recipe = recipe_for(mix);
        const double plain = column_error(model, recipe, name);
        const auto importance = importance_of(name, 512);
        importance->entries[name].sums[kColumn] = 1e4;
        recipe.importance = importance;
        EXPECT_LT(column_error(model, recipe, name), plain / 2) << mix;
    }
}

TEST(Quantized, ANormsLargeGainMakesItsColumnImportant) {
    Checkpoint model = small_llama({.is_tied = true});
    const double plain = column_error(model, recipe_for("Q6_K"), "token_embd.weight");
    set_value(model.tensors.at("output_norm.weight"), kColumn, 30);
    EXPECT_LT(column_error(model, recipe_for("Q6_K"), "token_embd.weight"), plain / 2);
}

TEST(Quantized, AnOutlierMakesItsColumnImportantInOtherRows) {
    const std::string name = "blk.0.ffn_down.weight";
    Checkpoint model = small_llama({});
    const double plain = column_error(model, recipe_for("Q4_0"), name);
    set_value(model.tensors.at(name), 200 * 512 + kColumn, 30);
    EXPECT_LT(column_error(model, recipe_for("Q4_0"), name), plain / 2);
}

TEST(ColumnKurtosis, IsTheFourthMomentOverTheSecondSquared) {
    constexpr int kRows = 300'000;  // which takes several slices
    std::vector<float> values;
    for (int row = 0; row < kRows; ++row)
        values.insert(values.end(),
                      {0, row % 2 == 0 ? 3.0F : -3.0F, row % 4 == 0 ? 0.5F : 0, row == kRows - 1 ? 1e20F : 0});
    ColumnKurtosis kurtosis(Tensor::of_floats({kRows, 4}, values));
    EXPECT_THAT(kurtosis.values(), testing::Pointwise(testing::FloatEq(), std::vector<float>{1, 1, 4, kRows}));
}

TEST(Quantized, EachExpertHasItsOwnImportance) {
    const std::string name = "blk.0.ffn_up_exps.weight";
    Checkpoint model = Checkpoint::open("tests/data/models/smallthinker/model.gguf");
    // Its rows are too short for blocks, so every axis of the model's width is made longer.
    constexpr int64_t kWidth = 64;
    const int64_t width = model.tensors.at(name).columns();
    model.settings.set("smallthinker.embedding_length", kWidth);
    std::minstd_rand random;
    for (auto& [key, tensor] : model.tensors) {
        std::ranges::replace(tensor.shape, width, kWidth);
        tensor = Tensor::of_floats(tensor.shape, test::random_values(tensor.elements(), random));
        tensor.name = key;
    }
    const Shape shape = model.tensors.at(name).shape;
    const auto importance = importance_of(name, shape[0] * kWidth);
    importance->entries[name].counts.assign(shape[0], 1);
    importance->entries[name].sums[2 * kWidth + kColumn] = 1e4;
    Recipe recipe = recipe_for("Q4_0");
    recipe.importance = importance;
    const auto error_in = [&](int expert) { return column_error(model, recipe, name, expert * shape[1]); };
    for (const int other : {0, 1, 3}) EXPECT_LT(error_in(2), error_in(other) / 2);
}

TEST(Quantized, AnotherModelsImportanceIsRefused) {
    Recipe recipe = recipe_for("Q8_0");
    recipe.importance = importance_of("blk.1.attn_q.weight", 256);
    EXPECT_ERROR(quantized(small_llama({}), recipe), "blk.1.attn_q.weight");
    recipe.importance = importance_of("blk.0.attn_q.weight", 288);
    EXPECT_ERROR(quantized(small_llama({}), recipe), "blk.0.attn_q.weight");
}

TEST(Quantized, TheSettingsDescribeTheLatestQuantization) {
    Recipe recipe = recipe_for("Q5_K_S");
    recipe.importance = importance_of("blk.0.attn_q.weight", 256);
    recipe.importance_file = "/home/me/wiki.gguf";
    const Checkpoint first = quantized(small_llama({}), recipe);
    EXPECT_EQ(first.settings.get<int>("general.file_type"), 16);
    EXPECT_EQ(first.settings.get<int>("general.quantization_version"), 2);
    EXPECT_EQ(first.settings.get<std::string>("quantize.imatrix.file"), "wiki.gguf");
    EXPECT_EQ(first.settings.get<int>("quantize.imatrix.entries_count"), 1);

    recipe = recipe_for("F16");
    recipe.allow_requantize = true;
    EXPECT_FALSE(quantized(first, recipe).settings.has("quantize.imatrix.file"));
}

class WriteModel : public testing::Test {
protected:
    Checkpoint model = small_llama({.vocabulary = 5000});  // which takes several pieces
    test::ScratchFolder folder;
    std::filesystem::path path = folder.path() / "out.gguf";
};

TEST_F(WriteModel, TheFileHoldsTheMadeRowsWhateverTheThreads) {
    const Checkpoint made = quantized(model, recipe_for("Q4_K_M"));
    write_model(made, path, {.threads = 1});
    write_model(made, folder.path() / "other.gguf", {.threads = 5});
    EXPECT_TRUE(read_file(path) == read_file(folder.path() / "other.gguf"));
    const Checkpoint written = Checkpoint::open(path);
    for (const auto& [name, tensor] : made.tensors)
        EXPECT_TRUE(written.tensors.at(name).decode_all() == tensor.decode_all()) << name;
}

TEST_F(WriteModel, ReportsEachTensorsDeviation) {
    const auto deviations = write_model(quantized(model, recipe_for("BF16")), path, {.threads = 2, .original = &model});
    EXPECT_EQ(deviations.at("output_norm.weight").relative(), 0);
    // Values are uniform in (-1, 1). The half of them above 1/2 are rounded to steps of 2^-8, a quarter to 2^-9, and so
    // on, so the mean squared miss is (4/7) 2^-16 / 12, against a mean square of 1/3.
    EXPECT_NEAR(deviations.at("token_embd.weight").relative(), std::sqrt(1.0 / 7) / 256, 1e-5);
}

TEST_F(WriteModel, AFaultOnAnyThreadLeavesNoFile) {
    set_value(model.tensors.at("token_embd.weight"), 4000 * 256, NAN);
    EXPECT_ERROR(write_model(quantized(model, recipe_for("Q8_0")), path, {.threads = 3}),
                 "'token_embd.weight', a weight is NaN");
    const WriteOptions giving_up{.threads = 3, .on_progress = [](uint64_t, uint64_t) { fail("enough"); }};
    EXPECT_ERROR(write_model(model, path, giving_up), "enough");
    EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace quern
