#include "cuda/test_gpu.h"
#include "support/thread_ranks.h"
#include "support/tiny_models.h"

namespace quern {
namespace {

/// Returns whether the ranks summed with NCCL.
bool expect_the_cpus_logits(const std::string& name, mpi::Split split, const std::vector<double>& shares,
                            const cuda::Gpus& gpus) {
    const Model model = test::trace_case(test::case_path(name));
    const test::Prompt prompt = test::case_prompt(model, test::case_path(name), 12);
    EngineOptions options = test::engine_options(1, 8, TensorType::F32);
    options.context = 64;
    options.images = 4;
    test::ThreadRanks ranks(model, split, shares, [&](int rank) { return mpi::RankSetup::Opened{{{}, gpus[rank]}}; });
    EXPECT_LT(
        test::worst_relative_error(logits_of(model, ranks.with(options), prompt), logits_of(model, options, prompt)),
        1e-4)
        << name;
    return ranks.cluster().uses_nccl();
}

TEST(GpuRanks, ALayerSplitMayMixGpusAndCpus) {
    for (const char* name : {"llama", "gemma3n", "rwkv7", "mllama"})
        expect_the_cpus_logits(name, mpi::Split::Layer, {1, 1, 1},
                               {test::make_gpu(), nullptr, test::make_gpu({.index = 1})});
}

TEST(GpuRanks, RanksThatShareAGpuSumThroughTheHost) {
    for (const char* name : {"llama", "deepseek_v3", "qwen3_next", "mllama"})
        EXPECT_FALSE(expect_the_cpus_logits(name, mpi::Split::Tensor, {1, 1}, {test::make_gpu(), test::make_gpu()}));
}

TEST(GpuRanks, RanksWithAGpuEachSumWithNccl) {
    if (test::first_gpu().facts().model != "Emulated GPU")
        GTEST_SKIP() << "NCCL takes one rank for each GPU, and these tests have one GPU, so it is NOT TESTED";
    for (const char* name : {"llama", "deepseek_v3", "qwen3_next", "mllama"}) {
        EXPECT_TRUE(
            expect_the_cpus_logits(name, mpi::Split::Tensor, {1, 0, 2},
                                   {test::make_gpu(), test::make_gpu({.index = 1}), test::make_gpu({.index = 2})}));
    }
}

}  // namespace
}  // namespace quern
