// Runs backend/'s tests of ops on a GPU, and adds the cases that only its kernels have.
#include <deque>

#include "backend/cuda/self_test.h"
#include "backend/cuda/split_backend.h"
#include "backend/ops_fixture.h"
#include "cuda/test_gpu.h"
#include "support/errors.h"

namespace quern {

namespace {

using enum TensorType;
using test::make_gpu;

std::unique_ptr<Backend> backend_on(const std::shared_ptr<const cuda::Gpu>& gpu, const Graph& traced,
                                    const Capacity& capacity) {
    const Graph graph = fuse(prune_rows(traced));
    return make_split_backend(graph, {{gpu}, std::vector(graph.size(), 1)}, capacity, {});
}

/// The worst row's error, over the usual size of a row. Rounded operands give errors in proportion to a sum's terms,
/// even in a row whose terms happen to cancel.
double worst_error(const Table& found, const Table& expected) {
    double worst = 0;
    double size = 0;
    for (size_t row = 0; row < expected.size(); ++row) {
        double error = 0;
        for (size_t i = 0; i < expected[row].size(); ++i) {
            error += std::pow(double{found.at(row).at(i)} - expected[row][i], 2);
            size += std::pow(double{expected[row][i]}, 2);
        }
        if (std::isnan(error)) return error;
        worst = std::max(worst, error);
    }
    return worst > 0 ? std::sqrt(worst * static_cast<double>(expected.size()) / size) : 0;
}

}  // namespace

std::unique_ptr<Backend> Ops::make_backend(const Capacity& capacity, int /*threads*/) const {
    static const auto gpu = make_gpu();
    return backend_on(gpu, graph, capacity);
}

/// One row, a few and many take different kernels, and so do products without cuBLAS.
void Ops::expect_result(const Table& reference) const {
    const auto expect_on = [&](const test::TestGpu::Options& options, size_t chunk) {
        SCOPED_TRACE(testing::Message() << "chunks of " << chunk << (options.has_cublas ? "" : ", no cuBLAS"));
        const auto gpu = make_gpu(options);
        const auto backend = backend_on(gpu, graph, capacity());
        const Table found = test::run_graph(*backend, graph, tokens, chunk, strengths);
        if (gpu->tally.roundoff == 0) {
            EXPECT_LT(test::worst_relative_error(found, reference), kRounding);
        } else {
            EXPECT_LT(worst_error(found, reference), 4 * gpu->tally.roundoff);
        }
        if (chunk > 1) EXPECT_TRUE(test::same_bits(found, test::run_graph(*backend, graph, tokens, chunk, strengths)));
        return gpu->tally;
    };
    if (tokens.size() <= 50 || !graph.caches.empty()) expect_on({}, 1);
    if (tokens.size() > 13) expect_on({.has_cublas = false}, 13);
    if (expect_on({}, tokens.size()).count<cuda::CublasProduct>() > 0) expect_on({.has_cublas = false}, tokens.size());
}

namespace {

TEST_P(Ops, FloatWeightsGoToTensorCoresUnlessTheCacheIsF32) {
    for (const TensorType type : {F16, BF16, F8_E4M3_32}) {
        kv_type = F16;
        // Activations far outside F16's range, in both directions.
        for (const float size : {1.0F, 1e9F, 1e-9F})
            check_product(random_input(70, 160, size), random_matrix(type, 75, 160));
        check_product(random_input(17, type == F8_E4M3_32 ? 32 : 45),
                      random_matrix(type, 9, type == F8_E4M3_32 ? 32 : 45), random_constant(9));

        graph.output = project(random_input(20, 32), {random_matrix(type, 8, 32), nullptr}).node;
        for (const TensorType cache : {F32, F16}) {
            kv_type = cache;
            const auto turing = make_gpu({.is_turing = true});
            const Table found = test::run_graph(*backend_on(turing, graph, capacity()), graph, tokens, 20);
            EXPECT_EQ(turing->tally.roundoff, cache == F32 ? 0 : 0x1p-11) << "Turing has no BF16";
            EXPECT_LT(worst_error(found, on_reference()), kRounding + 4 * turing->tally.roundoff);
        }
        graph = {};
    }
}

TEST_P(Ops, LongRowsTakeEverySlice) {
    for (const TensorType type : {BF16, Q4_0, Q4_K, IQ2_XS}) {
        for (const int columns : {1792, 4352}) check_product(int8_input(9, columns), random_matrix(type, 18, columns));
    }
}

TEST_P(Ops, ProductsWithMorePartsAndStepsThanALaunchHolds) {
    kv_type = F16;
    for (const int count : {3, 20}) {
        const Value x = normalize(random_input(count, 64), {op::Norm::Kind::Rms, 64, 0.01F, random_constant(64)});
        std::vector<Value> parts;
        for (const TensorType type : {F32, F16, BF16, F16, F32, BF16})
            parts.push_back(project(x, {random_matrix(type, 7, 64), random_constant(7)}));
        check(join(parts));

        const Value z = random_input(count, 64);
        Value chained = project(z, {random_matrix(F16, 33, 64), random_constant(33)});
        for (int step = 0; step < 8; ++step) chained = chained + random_constant(33);
        check(chained * project(z, {random_matrix(F16, 33, 64), random_constant(33)}));
    }
}

TEST_P(Ops, ExpertsInTiles) {
    kv_type = F16;
    constexpr int kTokens = 90;
    std::vector<float> logits = test::random_values(kTokens * 40, random);
    for (int token = 0; token < kTokens; ++token) {
        logits[40 * token + 37] = token % 9 == 0 ? 500 : 1.5F;  // which leaves the other chosen ones no weight
        logits[40 * token + 1] = -9;
    }
    op::Experts mixture{{}, 3};
    while (mixture.experts.size() < 40) {
        mixture.experts.push_back({random_matrix(mixture.experts.size() % 2 == 0 ? Q4_0 : Q8_0, 70, 160),
                                   random_matrix(F16, 70, 160), random_matrix(BF16, 67, 70)});
    }
    check(experts(int8_input(kTokens, 160), route(input(40, logits), {3}), mixture));
}

TEST_P(Ops, AttentionForEveryHeadSizeAndCacheType) {
    /// Multiples of 1/256. A rotation's sums of those are exact, so both back ends round the same numbers.
    const auto coarse_input = [&](int rows, int width) {
        std::vector<float> values = test::random_values(rows * width, random, 1, 0.25F);
        for (float& value : values) value = std::round(value * 256) / 256;
        return input(width, values);
    };
    for (const int size : {6, 40, 64, 80, 128, 256, 264}) {
        for (const auto& [keys, values] : {std::pair{F16, F16}, {Q8_0, Q4_0}, {Q4_0, Q8_0}, {Q8_0, F32}}) {
            SCOPED_TRACE(testing::Message() << size << ' ' << type_name(keys) << ' ' << type_name(values));
            kv_type.keys = keys;
            kv_type.values = values;
            kv_type.rotates = size != 80;
            const int length = keys == F16 ? 67 : 18;
            const Cache cache = declare_cache(graph, {2, size});
            const Value stored_keys = coarse_input(length, 2 * size);
            store(cache, stored_keys, coarse_input(length, 2 * size));
            check(attend(coarse_input(length, 2 * size), cache, 2 / std::sqrt(static_cast<float>(size))));
        }
    }
    for (const auto [size, latent] : {std::array{48, 32}, {576, 512}}) {
        for (const TensorType type : {Q8_0, Q4_0}) {
            kv_type = type;
            const Cache cache = declare_cache(graph, {.heads = 1, .head_size = size, .latent = latent});
            store_latent(cache, coarse_input(18, size));
            check(attend_latent(coarse_input(18, 2 * size), cache, 2 / std::sqrt(static_cast<float>(size))));
        }
    }
}

TEST_P(Ops, RecurrenceWithLargeHeads) {
    const auto any = [&](float spread) { return random_input(6, 130, spread); };
    check(recur({130, any(1), any(0.3F) + 0.65, any(1), any(1), Recurrence::Removal{any(0.1F), any(0.1F)}}));
}

TEST_P(Ops, AMatrixLargerThanAPanel) {
    constexpr int kColumns = 4096;
    constexpr int kRows = 4096 + 70;
    const Matrix matrix = random_matrix(Q2_0, kRows, kColumns);
    const Value x = int8_input(17, kColumns);
    graph.output = project(x, {matrix, nullptr}).node;
    const auto gpu = make_gpu();
    const Table found = test::run_graph(*backend_on(gpu, graph, capacity()), graph, tokens, 17);
    EXPECT_EQ(gpu->tally.count<cuda::UnpackPanel>(), gpu->facts().has_cublas ? 2 : 0);
    const Table on_cpu = test::run_graph(*make_cpu_backend(graph, capacity(), {}), graph, tokens, 17);
    EXPECT_LT(worst_error(found, on_cpu), 4 * 0x1p-11);
}

TEST_P(Ops, HeadsThatNoKernelTakesAreRefusedAtLoad) {
    const Value x = random_input(2, 1032);
    const Cache cache = declare_cache(graph, {1, 1032});
    store(cache, x, x);
    graph.output = attend(x, cache, 1).node;
    EXPECT_ERROR(on_device(1, 1), "heads of at most 1024 features, not 1032");
}

TEST_P(Ops, RecurrentHeadsThatNoKernelTakesAreRefusedAtLoad) {
    const Value x = random_input(2, 257);
    graph.output = recur({257, x, x, x, x}).node;
    EXPECT_ERROR(on_device(1, 1), "heads of at most 256 features, not 257");
}

/// Only steps of more than a few rows sort their visits by expert, which is what has the limit.
TEST_P(Ops, AGroupedProductTakesAtMost4096Experts) {
    constexpr int kTokens = cuda::kFewRows + 1;
    kv_type = F16;
    const auto mixture_of = [&](int count) {
        op::Experts mixture{{}, 2};
        while (std::ssize(mixture.experts) < count)
            mixture.experts.push_back({random_matrix(F16, 8, 4), random_matrix(F16, 8, 4), random_matrix(F16, 8, 8)});
        std::vector<float> weights(kTokens * count);
        for (int token = 0; token < kTokens; ++token)
            weights[token * count + token] = weights[(token + 1) * count - 1] = 1;
        return experts(random_input(kTokens, 4), input(count, weights), mixture);
    };
    check(mixture_of(4096));
    graph.output = mixture_of(4097).node;
    EXPECT_ERROR(make_backend(capacity(), 1), "at most 4096 experts or heads in a layer, not 4097");
}

TEST_P(Ops, AGroupedProductTakesAtMost4096Heads) {
    const auto load = [&](int heads) {
        const op::HeadLinear projections{std::vector(heads, op::Projection{random_matrix(F16, 1, 1), nullptr})};
        graph.output = project_heads(random_input(cuda::kFewRows + 1, heads), projections).node;
        make_backend(capacity(), 1);
    };
    EXPECT_NO_THROW(load(4096));
    EXPECT_ERROR(load(4097), "at most 4096 experts or heads in a layer, not 4097");
}

TEST_P(Ops, AStepTakesAtMost1024Sequences) {
    constexpr int kMost = 1024;
    const std::vector<float> values = test::random_values(kMost + 1, random);
    const Value x = input(1, values);
    const Cache cache = declare_cache(graph, {1, 1});
    store(cache, x, x);
    graph.output = attend(x, cache, 1).node;
    const BatchLimits limits{kMost + 1, kMost + 1};
    const Capacity capacity{limits, StateLayout::of(graph, {limits, 1, kMost + 1}), kv_type};
    const auto backend = make_backend(capacity, 1);

    const auto first_tokens_of = [&](int count) {
        StateManager state(capacity.state);
        std::deque<Sequence> sequences;
        Batch batch(state.layout());
        for (int i = 0; i < count; ++i) {
            EXPECT_TRUE(state.reserve(std::array{StateManager::Growth{&sequences.emplace_back(state), 1}}));
            batch.add(sequences.back(), {&tokens[i], 1}, 1);
        }
        return backend->run(batch);
    };
    EXPECT_ERROR(first_tokens_of(kMost + 1), "at most 1024 sequences, not 1025");
    // A token that sees only itself gets its own value.
    const ConstView found = first_tokens_of(kMost);
    for (int i = 0; i < kMost; ++i) ASSERT_FLOAT_EQ(*found.row(i), values[i]) << i;
}

TEST(SelfTest, PassesAndTriesEveryKernel) {
    for (const bool has_cublas : {true, false}) {
        const auto gpu = make_gpu({.has_cublas = has_cublas});
        EXPECT_EQ(cuda::self_test(gpu), std::nullopt);
        if (gpu->facts().has_cublas) EXPECT_EQ(std::ranges::count(gpu->tally.by_kind, 0), 0);
        EXPECT_GT(gpu->tally.replays, gpu->tally.recordings);
    }
}

INSTANTIATE_TEST_SUITE_P(Gpu, Ops, testing::Values("gpu"), [](const auto& info) { return info.param; });

}  // namespace
}  // namespace quern
