#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/state_memory.h"
#include "backend/reference/reference_backend.h"
#include "graph/passes.h"
#include "graph/trace.h"
#include "support/random_tensors.h"
#include "support/run_graph.h"

namespace quern {
namespace {

using enum TensorType;
using test::same_bits;
using test::Table;
using test::worst_relative_error;

KvType kv_type(TensorType keys, TensorType values, bool rotates = true) {
    KvType type(keys);
    type.values = values;
    type.rotates = rotates;
    return type;
}

/// One attention, over rows that are given.
class QuantizedCache : public testing::TestWithParam<std::string> {
protected:
    /// Multiples of 1/256. A rotation's sums of those are exact, so both back ends round the same numbers.
    std::vector<float> coarse_values(int count) {
        std::vector<float> values = test::random_values(count, random, 1, 0.25F);
        for (float& value : values) value = std::round(value * 256) / 256;
        return values;
    }

    void build(CacheSpec spec, int group, const std::vector<float>& keys, const std::vector<float>& values) {
        graph = {};
        const int width = spec.heads * spec.head_size;
        tokens.resize(keys.size() / width);
        std::iota(tokens.begin(), tokens.end(), 0);
        const auto rows = [&](const std::vector<float>& all) {
            const int64_t count = std::ssize(tokens);
            return lookup(graph, {make_matrix(Tensor::of_floats({count, std::ssize(all) / count}, all))});
        };
        const Cache cache = declare_cache(graph, spec);
        const Value stored_keys = rows(keys);
        store(cache, stored_keys, rows(values));
        graph.output = attend(rows(coarse_values(static_cast<int>(keys.size()) * group)), cache, 0.4F).node;
    }

    Capacity capacity(const KvType& type) const {
        Capacity result = test::capacity_for(graph, static_cast<int>(tokens.size()), F32);
        result.kv_type = type;
        return result;
    }
    std::unique_ptr<Backend> cpu(const KvType& type, int threads = 1) const {
        return make_cpu_backend(prune_rows(graph), capacity(type), {threads, GetParam()});
    }
    Table run(Backend& backend, size_t chunk = 1000) const { return test::run_graph(backend, graph, tokens, chunk); }

    void check(const KvType& type) const {
        SCOPED_TRACE(testing::Message() << type_name(type.keys) << ' ' << type_name(type.values) << ' '
                                        << type.rotates);
        const Table whole = run(*cpu(type));
        EXPECT_LT(worst_relative_error(whole, run(*make_reference_backend(graph, capacity(type)))), 3e-6);
        EXPECT_TRUE(same_bits(whole, run(*cpu(type, 2), 1)));
        EXPECT_TRUE(same_bits(whole, run(*cpu(type, 3), 5)));
    }

    Graph graph;
    std::vector<Token> tokens;
    std::minstd_rand random;
};

TEST_P(QuantizedCache, MatchesTheReferenceForEveryHeadSize) {
    for (const int size : {1, 6, 7, 12, 16, 24, 32, 40, 64, 80, 96, 128, 256}) {
        SCOPED_TRACE(size);
        build({2, size}, 3, coarse_values(19 * 2 * size), coarse_values(19 * 2 * size));
        for (const KvType& type : {kv_type(Q8_0, Q4_0), kv_type(Q4_0, Q8_0), kv_type(Q4_0, Q4_0, false),
                                   kv_type(F16, Q8_0), kv_type(Q8_0, F32)})
            check(type);
    }
}

TEST_P(QuantizedCache, MatchesTheReferenceAcrossPagesSpansAndWindows) {
    for (const auto& [window, group] : {std::pair{0, 1}, {5, 7}, {300, 2}}) {
        SCOPED_TRACE(window);
        build({1, 40, window}, group, coarse_values(530 * 40), coarse_values(530 * 40));
        check(kv_type(Q8_0, Q4_0));
        check(kv_type(Q4_0, Q8_0));
    }
}

TEST_P(QuantizedCache, HoldsALatentOnceAndMatchesTheReference) {
    for (const auto [size, latent] : {std::array{13, 9}, {48, 32}, {192, 128}}) {
        SCOPED_TRACE(size);
        const std::vector<float> keys = coarse_values(70 * size);
        build({1, size}, 1, keys, keys);
        Capacity plain = capacity(Q8_0);
        measure_cpu_state(graph, plain);

        graph = {};
        const auto rows = [&](const std::vector<float>& all) {
            return lookup(graph, {make_matrix(Tensor::of_floats({70, std::ssize(all) / 70}, all))});
        };
        const Cache cache = declare_cache(graph, {.heads = 1, .head_size = size, .latent = latent});
        store_latent(cache, rows(keys));
        graph.output = attend_latent(rows(coarse_values(70 * 3 * size)), cache, 0.2F).node;
        for (const KvType& type : {kv_type(Q8_0, F16), kv_type(Q4_0, Q4_0), kv_type(Q4_0, Q8_0, false)}) check(type);
        Capacity once = capacity(Q8_0);
        measure_cpu_state(graph, once);
        if (size % KvType::kBlock == 0)
            EXPECT_EQ(2 * once.state.groups[0].page_bytes, plain.state.groups[0].page_bytes);
    }
}

TEST_P(QuantizedCache, TakesZerosAndValuesPastTheRangeOfAScale) {
    for (const float factor : {0.0F, 0x1p-20F, 0x1p26F}) {
        std::vector<float> values = coarse_values(9 * 32);
        for (float& value : values) value *= factor;
        build({1, 32}, 1, coarse_values(9 * 32), values);
        check(Q8_0);
        check(Q4_0);
    }
}

TEST_P(QuantizedCache, IsWithinHalfAStepOfAValueSeenAlone) {
    const std::vector<float> values = coarse_values(50 * 32);
    build({1, 32, 1}, 1, values, values);
    // Q4_0 has no code for the opposite of a block's extreme, so a value near that is a whole step off.
    for (const auto& [type, share] : {std::pair{Q8_0, 0.501 / 127}, {Q4_0, 0.501 / 8}}) {
        for (auto exact = values.begin(); const std::vector<float>& row : run(*cpu(kv_type(type, type, false)))) {
            const float largest =
                std::abs(*std::max_element(exact, exact + 32, [](float a, float b) { return a * a < b * b; }));
            for (const float found : row) {
                const bool may_clip = type == Q4_0 && std::abs(*exact) > largest * 7 / 8;
                EXPECT_NEAR(found, *exact++, largest * share * (may_clip ? 2 : 1));
            }
        }
    }
}

TEST_P(QuantizedCache, RotationSpreadsAnOutlier) {
    std::vector<float> values = coarse_values(20 * 64);
    for (size_t i = 3; i < values.size(); i += 32) values[i] += 100;
    build({1, 64, 1}, 1, values, values);
    const Table exact = run(*cpu(F32));
    EXPECT_LT(worst_relative_error(run(*cpu(Q8_0)), exact),
              worst_relative_error(run(*cpu(kv_type(Q8_0, Q8_0, false))), exact) / 2);
}

TEST_P(QuantizedCache, PassesOnANanButNotToAPagesNextUser) {
    const std::vector<float> keys = coarse_values(64 * 8);
    std::vector<float> values = keys;
    values.back() = std::nanf("");
    for (const TensorType type : {Q8_0, Q4_0}) {
        build({1, 8}, 1, keys, values);
        const auto used = cpu(type);
        const auto fresh = cpu(type);
        ASSERT_TRUE(std::isnan(test::run_graph(*used, graph, std::vector<Token>(64, 63), 64).back().front()));
        tokens.resize(20);
        EXPECT_TRUE(same_bits(run(*used, 7), run(*fresh)));
    }
}

TEST(QuantizedCacheMemory, TakesHalfABitMoreThanItsCodes) {
    const auto bits_for_a_value = [](TensorType type, CacheSpec spec) {
        Graph graph;
        declare_cache(graph, spec);
        const cpu::StateMemory memory(graph, {{1, 1, 1}, StateLayout::of(graph, {{1, 1, 1}, 64, 1, 1}), type});
        return 8.0 * static_cast<double>(memory.keys(0, 1, 0) - memory.keys(0, 0, 0)) /
               (2 * kPagePositions * spec.head_size);
    };
    for (const int size : {32, 64, 96, 128}) {
        EXPECT_EQ(bits_for_a_value(Q8_0, {2, size}), 8.5);
        EXPECT_EQ(bits_for_a_value(Q4_0, {2, size}), 4.5);
    }
    EXPECT_DOUBLE_EQ(bits_for_a_value(Q8_0, {2, 80}), 8.6);
    EXPECT_DOUBLE_EQ(bits_for_a_value(Q4_0, {2, 80}), 5.4);
    EXPECT_EQ(bits_for_a_value(Q4_0, {2, 64, 0, CacheSpec::Of::Image}), 4.5);
    EXPECT_EQ(bits_for_a_value(Q4_0, {2, 64, 0, CacheSpec::Of::Tower}), 16);
}

INSTANTIATE_TEST_SUITE_P(Cpu, QuantizedCache, testing::ValuesIn(cpu::available_kernels()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace quern
