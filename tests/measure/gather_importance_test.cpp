#include "measure/gather_importance.h"

#include <gmock/gmock.h>

#include <numeric>

#include "support/tiny_models.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

constexpr int kChunk = 20;
constexpr int kTokens = 2 * kChunk;

Token token_at(int index) { return index * 7 % 23; }

Importance gather(const fs::path& path, Head head, int threads = 1, int batch = 512) {
    std::vector<Token> tokens(kTokens);
    for (int i = 0; i < kTokens; ++i) tokens[i] = token_at(i);
    return gather_importance(test::trace_case(path), test::engine_options(threads, batch, TensorType::F32),
                             {tokens, kChunk}, head, [](int) {});
}

TEST(GatherImportance, SumsTheSquaresOfNormalizedInputs) {
    const Checkpoint checkpoint = Checkpoint::open(test::case_path("smallthinker") / "model.gguf");
    const test::Table embeddings = test::table_of(checkpoint.tensors.at("token_embd.weight"));
    const size_t width = embeddings[0].size();
    const auto* gain = reinterpret_cast<const float*>(checkpoint.tensors.at("blk.0.attn_norm.weight").bytes.data());
    const auto epsilon = checkpoint.settings.get<double>("smallthinker.attention.layer_norm_rms_epsilon");
    std::vector<double> expected(width);
    for (int i = 0; i < kTokens; ++i) {
        const std::vector<float>& x = embeddings[token_at(i)];
        const double mean_square = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / static_cast<double>(width);
        for (size_t c = 0; c < width; ++c) expected[c] += std::pow(x[c] * gain[c], 2) / (mean_square + epsilon);
    }

    const Importance importance = gather(checkpoint.path, Head::LeftOut);
    for (const std::string name : {"blk.0.attn_q.weight", "blk.0.attn_k.weight", "blk.0.attn_v.weight"})
        EXPECT_THAT(importance.entries.at(name).sums, testing::Pointwise(testing::DoubleNear(1e-4), expected)) << name;
    EXPECT_EQ(importance.chunk_count, 2);
    EXPECT_EQ(importance.chunk_size, kChunk);
}

TEST(GatherImportance, CountsEveryTokenInEveryLayer) {
    const Checkpoint checkpoint = Checkpoint::open(test::case_path("smallthinker") / "model.gguf");
    const int chosen = checkpoint.settings.get<int>("smallthinker.expert_used_count");
    const Importance importance = gather(checkpoint.path, Head::LeftOut);
    for (const auto& [name, tensor] : checkpoint.tensors) {
        ASSERT_EQ(importance.entries.contains(name), name.starts_with("blk.") && tensor.shape.size() > 1) << name;
        if (!importance.entries.contains(name)) continue;
        const std::vector<int64_t>& counts = importance.entries.at(name).counts;
        const bool is_stack = tensor.shape.size() == 3;
        EXPECT_EQ(counts.size(), is_stack ? tensor.shape[0] : 1) << name;
        EXPECT_EQ(std::reduce(counts.begin(), counts.end()), is_stack ? chosen * kTokens : kTokens) << name;
    }
}

TEST(GatherImportance, FitsEveryFamilysTensorsWhateverTheThreadsAndBatch) {
    int files = 0;
    for (const fs::path path : fs::recursive_directory_iterator(test::case_path(""))) {
        if (!path.filename().string().starts_with("model") || path.extension() != ".gguf") continue;
        SCOPED_TRACE(path);
        ++files;
        const Checkpoint checkpoint = Checkpoint::open(path);
        const Importance plain = gather(path, Head::LeftOut);
        const Importance with_head = gather(path, Head::Included, 3, 7);
        EXPECT_EQ(with_head.entries.size(), plain.entries.size() + 1);
        for (const auto& [name, entry] : plain.entries) {
            EXPECT_EQ(entry.sums, with_head.entries.at(name).sums) << name;
            const Tensor& tensor = checkpoint.tensors.at(name);
            EXPECT_EQ(entry.sums.size(), tensor.elements() / tensor.shape[tensor.shape.size() - 2]) << name;
        }
    }
    EXPECT_GT(files, 10);
}

}  // namespace
}  // namespace quern
