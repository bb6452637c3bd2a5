// What some families do that the shared suite cannot show.
#include <cmath>

#include "backend/reference/reference_backend.h"
#include "support/errors.h"
#include "support/tiny_models.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using test::logits_of;
using test::Table;
using test::worst_relative_error;

constexpr double kTolerance = 1e-4;

fs::path quantized_case(const std::string& name) { return "tests/data/quantized_models/" + name; }
EngineOptions options() { return test::engine_options(2, 512, TensorType::F32); }
Table expected(const fs::path& folder, const char* name = "logits") {
    return test::table_of(read_gguf(folder / "expected.gguf").tensors.at(name));
}

double distance(const Table& a, const Table& b) {
    double squares = 0;
    for (size_t row = 0; row < a.size(); ++row) {
        for (size_t i = 0; i < a[row].size(); ++i) squares += std::pow(a[row][i] - b.at(row).at(i), 2);
    }
    return std::sqrt(squares);
}

int count_matrices(const Model& model, TensorType type) {
    int count = 0;
    for (const Node& node : model.graph.nodes) {
        for (const Matrix& matrix : multiplied_matrices(node.op)) count += matrix->type == type ? 1 : 0;
    }
    return count;
}

/// The reference rounds a token's activations to 127 steps of their largest. quern does that for each block of them,
/// so its steps are never coarser, and it strays no further from the unrounded logits than the reference does. By the
/// triangle inequality, the two are then within twice that of each other.
TEST(BitNet, RunsOnTernaryKernelsWithinTheReferencesOwnRounding) {
    for (const char* name : {"bitnet", "bitnet_2b"}) {
        SCOPED_TRACE(name);
        const fs::path folder = quantized_case(name);
        const Model model = test::trace_case(folder);
        EXPECT_EQ(count_matrices(model, TensorType::IQ2_BN), 2 * 7);
        const test::Prompt prompt = test::case_prompt(model, folder);
        const Table unrounded = expected(folder, "unrounded");
        EXPECT_LT(worst_relative_error(logits_of(model, options(), prompt, make_reference_backend), unrounded),
                  kTolerance);

        const Table found = logits_of(model, options(), prompt);
        const double own_rounding = distance(expected(folder), unrounded);
        EXPECT_LE(distance(found, unrounded), own_rounding);
        EXPECT_LE(distance(found, expected(folder)), 2 * own_rounding);
        RecordProperty(name, fmt::format("{:.2f}", distance(found, expected(folder)) / own_rounding));
    }
}

TEST(GptOss, ReadsItsExpertsAsMxfp4FromBothFormats) {
    const fs::path folder = quantized_case("gpt_oss");
    std::vector<Table> on_cpu;
    for (const fs::path& path : {folder, folder / "model.gguf"}) {
        const Model model = test::trace_case(path);
        EXPECT_EQ(count_matrices(model, TensorType::MXFP4), 2 * 5 * 3) << path;
        const test::Prompt prompt = test::case_prompt(model, folder);
        EXPECT_LT(worst_relative_error(logits_of(model, options(), prompt, make_reference_backend), expected(folder)),
                  kTolerance)
            << path;
        on_cpu.push_back(logits_of(model, options(), prompt));
    }
    EXPECT_LT(worst_relative_error(on_cpu[0], on_cpu[1]), kTolerance);
}

TEST(LongRope, TakesTheShortFactorsWhileTheContextFitsTheOriginal) {
    const fs::path folder = test::case_path("phi3_long");
    const Table short_logits = expected(folder, "short_logits");
    for (const fs::path& path : {folder, folder / "model.gguf"}) {
        const Model model = test::trace_case(path);
        const auto error_with = [&](size_t context) {
            EngineOptions chosen = options();
            chosen.context = static_cast<int>(context);
            return worst_relative_error(logits_of(model, chosen, test::case_prompt(model, folder, short_logits.size())),
                                        short_logits);
        };
        EXPECT_LT(error_with(short_logits.size()), kTolerance) << path;
        EXPECT_GT(error_with(short_logits.size() + 1), 0.01) << path;
    }
}

TEST(LatentAttention, CachesOnlyTheLatentAndTheTurnedKey) {
    for (const char* file : {"", "model.gguf", "model-old.gguf", "model-ik.gguf"}) {
        const Model model = test::trace_case(test::case_path("deepseek_v2_lite") / file);
        EXPECT_EQ(model.graph.caches, std::vector(2, CacheSpec{.heads = 1, .head_size = 12 + 8, .latent = 12})) << file;
    }
}

TEST(Towers, ArePassedOverAndNamedWhenAnImageComes) {
    for (const char* name : {"gemma3", "gemma4_small", "llama4", "mistral4", "qwen3_5"})
        EXPECT_ERROR(test::trace_case(test::case_path(name)).senses.require_vision(), "runs only its text model");
}

}  // namespace
}  // namespace quern
