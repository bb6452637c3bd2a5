// The ops that use caches, against the reference back end.
#include "backend/ops_fixture.h"

namespace quern {
namespace {

TEST_P(Ops, AttentionAcrossPagesSpansAndWindows) {
    struct Case {
        CacheSpec cache;
        int group;
        int length;
    };
    for (const TensorType type : {TensorType::F32, TensorType::F16}) {
        kv_type = type;
        for (const Case& c :
             {Case{{2, 16}, 1, 70}, Case{{1, 7}, 2, 530}, Case{{1, 20, 5}, 7, 270}, Case{{1, 4, 300}, 1, 600},
              Case{{.heads = 1, .head_size = 8, .window = 100, .is_chunked = true}, 2, 330}}) {
            SCOPED_TRACE(testing::Message() << type_name(type) << ", head " << c.cache.head_size);
            const Cache cache = declare_cache(graph, c.cache);
            const int width = c.cache.heads * c.cache.head_size;
            const Value keys = random_input(c.length, width, 2);
            store(cache, keys, input(width, test::random_values(c.length * width, random, 1, 0.5F)));
            check(attend(random_input(c.length, width * c.group, 2), cache, 0.4F));
        }
    }
}

TEST_P(Ops, AttentionCapsItsScores) {
    for (const TensorType type : {TensorType::F32, TensorType::F16}) {
        kv_type = type;
        const Cache cache = declare_cache(graph, {2, 12});
        const Value keys = random_input(40, 24, 3);
        store(cache, keys, random_input(40, 24));
        check(attend(random_input(40, 48, 3), cache, 0.7F, 2.5F));
    }
}

TEST_P(Ops, AnF16CacheSaturatesInsteadOfOverflowing) {
    kv_type = TensorType::F16;
    const Cache cache = declare_cache(graph, {1, 3});
    const Value keys = random_input(9, 3);
    store(cache, keys, input(3, test::random_values(27, random, 1e5F, 1e5F)));
    check(attend(keys, cache, 1));
}

TEST_P(Ops, AttentionIgnoresWhatAPageHeldBefore) {
    constexpr int kWidth = 8;
    std::vector<float> values = test::random_values(21 * kWidth, random);
    values.back() = std::nanf("");
    const Value x = input(kWidth, values);
    const Cache cache = declare_cache(graph, {1, kWidth});
    store(cache, x, x);
    graph.output = attend(x, cache, 1).node;
    tokens.pop_back();

    // On a GPU, the second takes the kernel for prompts.
    for (const auto& [type, chunk] : {std::pair{TensorType::F32, 7}, {TensorType::F16, 20}}) {
        kv_type = type;
        const auto backend = make_backend(test::capacity_for(graph, 64, kv_type), 1);
        ASSERT_TRUE(std::isnan(test::run_graph(*backend, graph, std::vector<Token>(64, 20), 64).back().back()));
        EXPECT_TRUE(test::same_bits(test::run_graph(*backend, graph, tokens, chunk), on_device(chunk, 1)));
    }
}

TEST_P(Ops, AttentionWithSlopesAndSinks) {
    for (const TensorType type : {TensorType::F32, TensorType::F16}) {
        kv_type = type;
        for (const int window : {0, 20}) {
            const Cache cache = declare_cache(graph, {2, 12, window});
            const Value keys = random_input(280, 24, 2);
            store(cache, keys, input(24, test::random_values(280 * 24, random, 1, 0.5F)));
            const Constant slopes = make_constant({0.5F, 0.1F, 0.02F, 0.004F, 0.001F, 0});
            check(attend(random_input(280, 72), cache,
                         {.scale = 0.4F, .slopes = slopes, .sinks = make_constant({-3, 0, 2, 5, 1, 4})}));
        }
    }
}

TEST_P(Ops, AttentionWithAGainForEachDistance) {
    constexpr int kReach = 20;
    for (const TensorType type : {TensorType::F32, TensorType::F16}) {
        kv_type = type;
        const Cache cache = declare_cache(graph, {2, 12});
        const Value keys = random_input(280, 24, 2);
        store(cache, keys, input(24, test::random_values(280 * 24, random, 1, 0.5F)));
        const Constant gains = random_constant(4 * (2 * kReach + 1));
        check(attend(random_input(280, 48), cache, {.scale = 0.4F, .by_distance = gains, .reach = kReach}));
    }
}

TEST_P(Ops, LatentAttentionAcrossPagesAndSpans) {
    for (const TensorType type : {TensorType::F32, TensorType::F16}) {
        kv_type = type;
        for (const auto [heads, size, latent, length] : {std::array{3, 13, 9, 270}, {18, 40, 32, 70}}) {
            const Cache cache = declare_cache(graph, {.heads = 1, .head_size = size, .latent = latent});
            store_latent(cache, input(size, test::random_values(length * size, random, 1, 0.5F)));
            check(attend_latent(random_input(length, heads * size, 2), cache, 0.4F));
        }
    }
}

/// Small whole numbers make every score exact, and many of them equal.
TEST_P(Ops, SelectionTakesTheBestAndTheFirstOfEquals) {
    constexpr int kLength = 150;
    const auto whole_numbers = [&](int width) {
        std::vector<float> values(kLength * width);
        for (float& value : values) value = static_cast<float>(random() % 5) - 2;
        return input(width, values);
    };
    for (const auto [heads, count] : {std::array{2, 7}, {18, 60}}) {
        const Cache cache = declare_cache(graph, {.heads = 1, .head_size = 5, .latent = 5});
        store_latent(cache, whole_numbers(5));
        graph.output = select_positions(whole_numbers(heads * 5), whole_numbers(heads), cache, count).node;
        EXPECT_TRUE(test::same_bits(on_device(40, 2), on_reference()));
        graph = {};
    }
}

/// A position that is not selected holds NaN, which no weight would hide.
TEST_P(Ops, LatentAttentionReadsOnlyTheSelectedPositions) {
    constexpr int kLength = 140;
    constexpr int kRead = 70;
    constexpr int kPoisoned = 90;
    std::vector<float> merits = test::random_values(kLength, random, 1, 2);
    merits[kPoisoned] = 0;
    const Cache index = declare_cache(graph, {.heads = 1, .head_size = 1, .latent = 1});
    store_latent(index, input(1, merits));
    const Value one = input(1, std::vector(kLength, 1.0F));
    const Value positions = select_positions(one, one, index, kRead);

    std::vector<float> keys = test::random_values(kLength * 12, random, 1, 0.5F);
    keys[kPoisoned * 12] = NAN;
    const Cache cache = declare_cache(graph, {.heads = 1, .head_size = 12, .latent = 8});
    store_latent(cache, input(12, keys));
    graph.output = attend_latent(random_input(kLength, 3 * 12), cache, 0.4F, positions).node;
    for (const size_t chunk : {1, 50})
        EXPECT_LT(test::worst_relative_error(on_device(chunk, 2), on_reference()), kRounding);
}

}  // namespace
}  // namespace quern
