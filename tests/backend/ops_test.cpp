// Each op against the reference back end. The CPU's tests and the GPU's both have these.
#include <algorithm>

#include "backend/ops_fixture.h"

namespace quern {
namespace {

TEST_P(Ops, LinearForEveryTypeAndShape) {
    for (const TensorType type : test::every_type()) {
        const int block = block_size(type)->weights;
        // Rows around a strip and a task; columns around a panel; tokens around every tile and a block.
        for (const auto [rows, blocks, count] :
             {std::array{3, 1, 2}, {16, 3, 3}, {17, 9, 16}, {70, 2, 7}, {70, 5, 38}, {5, 1, 137}}) {
            const int columns = block == 1 ? 61 * blocks : block * blocks;
            SCOPED_TRACE(testing::Message()
                         << type_name(type) << ' ' << rows << 'x' << columns << ", " << count << " tokens");
            check_product(int8_input(count, columns), random_matrix(type, rows, columns), random_constant(rows));
        }
    }
}

TEST_P(Ops, LinearSurvivesTheLargestCodesAndActivations) {
    // Row r is made of the byte r, which gives most types runs of their extreme codes. Activations that are extreme
    // too, and have the signs of one row's weights, make its products as large as they can be.
    format::for_each([&]<class Format>(Format) {
        if constexpr (format::Quantized<Format>) {
            SCOPED_TRACE(type_name(Format::kType));
            const size_t size = row_bytes(Format::kType, 256);
            std::vector<std::byte> bytes(256 * size);
            for (size_t row = 0; row < 256; ++row) {
                std::fill_n(&bytes[row * size], size, static_cast<std::byte>(row));
                test::write_steps<Format>({&bytes[row * size], size}, [] { return 1.0F; });
            }
            const auto matrix = std::make_shared<Tensor>(test::tensor_of(Format::kType, {256, 256}, bytes));
            const std::vector<float> weights = matrix->decode_all();
            std::vector<float> values(256, 127);
            values.resize(512, -127);
            for (const int row : {0x00, 0x7F, 0x80, 0xFF}) {
                for (int i = 0; i < 256; ++i) values.push_back(std::copysign(127.0F, weights[row * 256 + i]));
            }
            check_product(input(256, values), matrix);
        }
    });
}

TEST_P(Ops, ActivationsRoundToTheNearestStep) {
    // With Q8_0's identity matrix, the output is the rounded input.
    std::vector<std::byte> identity(32 * 34);
    for (int row = 0; row < 32; ++row) {
        identity[34 * row + 1] = std::byte{0x3C};
        identity[34 * row + 2 + row] = std::byte{1};
    }
    const Value x = random_input(20, 32, 5);
    graph.output =
        project(x, {std::make_shared<Tensor>(test::tensor_of(TensorType::Q8_0, {32, 32}, identity)), nullptr}).node;
    const Table exact = on_reference();
    const Table found = on_device(10, 1);
    for (size_t row = 0; row < exact.size(); ++row) {
        const float step = std::max(std::ranges::max(exact[row]), -std::ranges::min(exact[row])) / 127;
        for (size_t i = 0; i < 32; ++i)
            EXPECT_NEAR(found[row][i], std::round(exact[row][i] / step) * step, step * 1e-4);
    }
}

TEST_P(Ops, QuantizingKeepsZerosAndShowsNaN) {
    std::vector<float> values(512);
    values[300] = std::nanf("");
    graph.output = project(input(256, values), {random_matrix(TensorType::Q4_K, 1, 256), nullptr}).node;
    const Table found = on_device(2, 1);
    EXPECT_EQ(found[0][0], 0);
    EXPECT_TRUE(std::isnan(found[1][0]));
}

TEST_P(Ops, FusedLinearsMayMixTypes) {
    const Value x = int8_input(9, 256);
    const auto part = [&](TensorType type, int rows) {
        return project(x, {random_matrix(type, rows, 256), random_constant(rows)});
    };
    const Value gated = activate(Function::Silu, part(TensorType::Q4_K, 70)) * part(TensorType::Q6_K, 70);
    const Value first = slice(part(TensorType::Q8_0, 75), 3, 70);
    const Value second = slice(part(TensorType::F16, 71), 1, 70);
    check(gated + first * second);
}

TEST_P(Ops, LookupReadsATiedTableFromItsPackedCopy) {
    for (const TensorType type : test::every_type()) {
        const int columns = 256 + std::max(block_size(type)->weights, 32);
        const Matrix table = random_matrix(type, 35, columns);
        const Value x = int8_input(35, columns);
        const Value rows = slice(lookup(graph, {table, op::Lookup::By::Position}), columns - 35, 35);
        check(rows + project(x, {table, nullptr}), rows + project(x, {as_multiplied(table), nullptr}));
    }
}

TEST_P(Ops, NormsOverRowsAndHeads) {
    for (const auto kind : {op::Norm::Kind::Rms, op::Norm::Kind::Layer}) {
        for (const int size : {5, 16, 43, 1032}) {
            const Constant bias = kind == op::Norm::Kind::Layer ? random_constant(size) : nullptr;
            check(normalize(input(3 * size, test::random_values(18 * size, random, 1, 0.7F)),
                            {kind, size, 0.01F, random_constant(size), bias}));
            check(normalize(random_input(4, 2 * size), {kind, size, 0.01F}));
        }
    }
}

TEST_P(Ops, ActivationsOfEverySize) {
    for (const Function function : {Function::Relu, Function::Silu, Function::GeluTanh, Function::GeluErf,
                                    Function::Sigmoid, Function::Tanh, Function::Square}) {
        for (const float spread : {1e-5F, 0.01F, 0.4F, 4.0F, 200.0F, 1e9F})
            check(activate(function, random_input(6, 43, spread)));
    }
}

TEST_P(Ops, ArithmeticWithValuesWeightsAndNumbers) {
    const Value x = random_input(7, 43, 3);
    const Value y = random_input(7, 43);
    check(max((x - y) * random_constant(43), y) / sqrt(exp(x) + 0.5) - random_constant(43));
    // The same steps fused into a product, over more than one task's columns.
    const Value z = random_input(7, 150);
    const Value projected = project(random_input(7, 9), {random_matrix(TensorType::F32, 150, 9), nullptr});
    check(z - max((projected - z) * random_constant(150), 0.1) / 3.0);
}

TEST_P(Ops, SumsMixesAndJoins) {
    for (const int size : {1, 5, 16, 43}) {
        check(sum(input(3 * size, test::random_values(18 * size, random, 1, 0.7F)), size));
        check(mix(random_input(6, 2 * 3), input(3 * size, test::random_values(18 * size, random, 1, 0.7F)), size));
        check(join({random_input(4, 3), repeat(random_input(4, 2 * size), size, 3)}));
        check(interleave({random_input(4, 3 * size), random_input(4, 3 * size)}, size));
    }
}

TEST_P(Ops, PreviousRowCrossesSteps) { check(previous(previous(random_input(23, 19)))); }

TEST_P(Ops, RecurrenceInEveryForm) {
    for (const int size : {3, 16, 45, 64}) {
        for (const auto read : {op::Recur::Read::AfterUpdate, op::Recur::Read::BeforeUpdate}) {
            for (const bool erases : {false, true}) {
                SCOPED_TRACE(testing::Message() << "head " << size << ", erases " << erases);
                const auto any = [&](float spread) { return random_input(40, 2 * size, spread); };
                Recurrence recurrence{size, any(1), any(0.3F) + 0.65, any(1), any(1), {}, read};
                if (erases) recurrence.removal = {any(0.2F), any(0.2F)};
                check(recur(recurrence));
            }
        }
    }
}

/// The experts have room for no more visits than that.
TEST_P(Ops, RoutingChoosesNoMoreExpertsWhenItsLogitsAreNaN) {
    for (const auto among : {op::Route::Among::Chosen, op::Route::Among::All}) {
        graph.output = route(input(4, {NAN, NAN, NAN, NAN, 1, NAN, 2, 3}), {2, {}, among}).node;
        for (const auto& weights : on_device(2, 1)) EXPECT_EQ(std::ranges::count(weights, 0.0F), 2);
    }
}

TEST_P(Ops, RoutingWithEitherGateAtAnyScale) {
    for (const auto gating : {op::Route::Gating::Softmax, op::Route::Gating::Sigmoid}) {
        for (const int chosen : {1, 3, 11}) {
            for (const float centre : {0.0F, 300.0F, -300.0F}) {
                for (const auto among : {op::Route::Among::Chosen, op::Route::Among::All})
                    check(route(input(11, test::random_values(99, random, 4, centre)), {chosen, gating, among}));
            }
        }
        check(route(input(4, {1, 2, 1, 1}), {2, gating}));  // a tie
    }
}

TEST_P(Ops, ExpertsWithNoOneAndManyTokens) {
    // Expert 0 gets every token, which is more than one block, and expert 1 none.
    constexpr int kTokens = 150;
    std::vector<float> logits = test::random_values(kTokens * 5, random);
    for (int token = 0; token < kTokens; ++token) {
        logits[5 * token] = 1.5F;
        logits[5 * token + 1] = -9;
    }
    op::Experts mixture{{}, 2, Function::Relu};
    while (mixture.experts.size() < 5) {
        mixture.experts.push_back({random_matrix(TensorType::Q8_0, 70, 96), random_matrix(TensorType::F16, 70, 96),
                                   random_matrix(TensorType::BF16, 67, 70)});
    }
    check(experts(int8_input(kTokens, 96), route(input(5, logits), {2}), mixture));
}

TEST_P(Ops, RotationInBothPairingsWholeAndPartial) {
    for (const auto pairing : {op::Rotate::Pairing::Adjacent, op::Rotate::Pairing::Halves}) {
        for (const int pairs : {3, 19})
            check(rotate(random_input(30, 76), angles(graph, {random_constant(pairs), 1.25F}), {38, pairs, pairing}));
    }
}

TEST_P(Ops, AttentionAcrossPagesSpansAndWindows) {
    struct Case {
        CacheSpec cache;
        int group;
        int length;
    };
    for (const TensorType type : {TensorType::F32, TensorType::F16}) {
        kv_type = type;
        for (const Case& c :
             {Case{{2, 16}, 1, 70}, Case{{1, 7}, 2, 530}, Case{{1, 20, 5}, 7, 270}, Case{{1, 4, 300}, 1, 600}}) {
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

TEST_P(Ops, ExpertsAddTheirAdaptersUpdates) {
    strengths = {0.5F, -2};
    const auto update = [&](int adapter, int rank, int inputs, int outputs) {
        return op::Experts::Update{
            {adapter, 0.1F}, rank, random_constant(inputs * rank), random_constant(rank * outputs)};
    };
    op::Experts mixture{{}, 2};
    while (mixture.experts.size() < 4) {
        mixture.experts.push_back({random_matrix(TensorType::F32, 21, 10), random_matrix(TensorType::F32, 21, 10),
                                   random_matrix(TensorType::F32, 13, 21)});
    }
    mixture.experts[0].gate_updates = {update(0, 3, 10, 21), update(1, 2, 10, 21)};
    mixture.experts[2].gate_updates = {update(1, 1, 10, 21)};
    mixture.experts[2].up_updates = {update(1, 4, 10, 21)};
    mixture.experts[3].down_updates = {update(0, 2, 21, 13)};
    const Value x = random_input(20, 10);
    const Value mixed = experts(x, route(random_input(20, 4), {2}), mixture);
    check(mixed * Value{&graph, graph.add({op::Strength{1, 0.25F}, {}, 13, {}})});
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

    const auto backend = make_backend(test::capacity_for(graph, 64, kv_type), 1);
    ASSERT_TRUE(std::isnan(test::run_graph(*backend, graph, std::vector<Token>(64, 20), 64).back().back()));
    EXPECT_TRUE(test::same_bits(test::run_graph(*backend, graph, tokens, 7), on_device(7, 1)));
}

}  // namespace
}  // namespace quern
