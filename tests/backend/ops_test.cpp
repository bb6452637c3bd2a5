// The ops without state, against the reference back end. The CPU's tests and the GPU's both have these.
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
                                    Function::Sigmoid, Function::Softplus, Function::Tanh, Function::Square}) {
        for (const float spread : {1e-5F, 0.01F, 0.4F, 4.0F, 200.0F, 1e9F})
            check(activate(function, random_input(6, 43, spread)));
    }
}

TEST_P(Ops, ArithmeticWithValuesWeightsAndNumbers) {
    const Value x = random_input(7, 43, 3);
    const Value y = random_input(7, 43);
    check(min(max((x - y) * random_constant(43), y), 0.8) / sqrt(exp(x) + 0.5) - random_constant(43));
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

TEST_P(Ops, RotationInBothPairingsWholeAndPartial) {
    for (const auto pairing : {op::Rotate::Pairing::Adjacent, op::Rotate::Pairing::Halves}) {
        for (const int pairs : {3, 19})
            check(rotate(random_input(30, 76), angles(graph, {random_constant(pairs), 1.25F}), {38, pairs, pairing}));
    }
}

TEST_P(Ops, SharpnessGrowsInSteps) {
    const Value x = random_input(30, 5);
    check(x * spread(sharpness(graph, {0.3F, 7, 1}), 5));
}

TEST_P(Ops, PicksAndUnevenJoins) {
    check(slice_heads(random_input(4, 3 * 21), 21, 4, 9));
    check(pick(random_input(4, 3 * 17), 17, {2, 0, 0, 1}));
    check(spread(random_input(4, 3), 19));
    check(interleave({random_input(4, 3 * 5), random_input(4, 3 * 2)}, 5));
}

TEST_P(Ops, EachHeadHasItsOwnMatrix) {
    for (const int tokens : {1, 5, 140}) {
        op::HeadLinear projections;
        for (const TensorType type : {TensorType::Q8_0, TensorType::F16, TensorType::Q4_0})
            projections.heads.push_back({random_matrix(type, 70, 64), nullptr});
        check(project_heads(int8_input(tokens, 3 * 64), projections));
    }
}

}  // namespace
}  // namespace quern
