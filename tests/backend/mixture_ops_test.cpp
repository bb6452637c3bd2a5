// Routing and experts, against the reference back end.
#include <algorithm>

#include "backend/ops_fixture.h"

namespace quern {
namespace {

/// The experts have room for no more visits than that.
TEST_P(Ops, RoutingChoosesNoMoreExpertsWhenItsLogitsAreNaN) {
    for (const bool renormalises : {true, false}) {
        graph.output = route(input(4, {NAN, NAN, NAN, NAN, 1, NAN, 2, 3}), {2, {}, renormalises}).node;
        for (const auto& weights : on_device(2, 1)) EXPECT_EQ(std::ranges::count(weights, 0.0F), 2);
    }
}

TEST_P(Ops, RoutingWithEitherGateAtAnyScale) {
    for (const auto gating : {op::Route::Gating::Softmax, op::Route::Gating::Sigmoid}) {
        for (const int chosen : {1, 3, 11}) {
            for (const float centre : {0.0F, 300.0F, -300.0F}) {
                // A sigmoid of -300 is past the range of F32.
                const bool vanishes = gating == op::Route::Gating::Sigmoid && centre < 0;
                for (const bool renormalises : {true, vanishes})
                    check(route(input(11, test::random_values(99, random, 4, centre)), {chosen, gating, renormalises}));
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
    op::Experts mixture{{}, 2, {{Function::Relu}}};
    while (mixture.experts.size() < 5) {
        mixture.experts.push_back({random_matrix(TensorType::Q8_0, 70, 96), random_matrix(TensorType::F16, 70, 96),
                                   random_matrix(TensorType::BF16, 67, 70)});
    }
    check(experts(int8_input(kTokens, 96), route(input(5, logits), {2}), mixture));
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
    mixture.experts[0].gate.updates = {update(0, 3, 10, 21), update(1, 2, 10, 21)};
    mixture.experts[2].gate.updates = {update(1, 1, 10, 21)};
    mixture.experts[2].up.updates = {update(1, 4, 10, 21)};
    mixture.experts[3].down.updates = {update(0, 2, 21, 13)};
    const Value x = random_input(20, 10);
    const Value mixed = experts(x, route(random_input(20, 4), {2}), mixture);
    check(mixed * Value{&graph, graph.add({op::Strength{1, 0.25F}, {}, 13, {}})});
}

TEST_P(Ops, RoutingWithABiasGroupsAndScales) {
    for (const auto gating : {op::Route::Gating::Softmax, op::Route::Gating::Sigmoid}) {
        for (const op::Route::Groups groups : {op::Route::Groups{}, {4, 2, 1}, {4, 1, 2}, {40, 5, 2}}) {
            for (const bool renormalises : {true, false}) {
                const Constant bias = make_constant(test::random_values(40, random, 0.2F));
                check(route(random_input(9, 40, 2), {3, gating, renormalises, groups, bias, random_constant(40)}));
            }
        }
    }
}

TEST_P(Ops, RoutingInGroupsChoosesNoMoreExpertsWhenItsLogitsAreNaN) {
    const op::Route routing{.chosen = 2, .groups = {2, 1, 2}, .bias = random_constant(4)};
    graph.output = route(input(4, {NAN, NAN, NAN, NAN, 1, NAN, 2, 3}), routing).node;
    for (const auto& weights : on_device(2, 1)) EXPECT_EQ(std::ranges::count(weights, 0.0F), 2);
}

TEST_P(Ops, ExpertsWithBiasesAndClamps) {
    const auto product = [&](int rows, int columns) {
        return op::Experts::Product(random_matrix(TensorType::F32, rows, columns), random_constant(rows));
    };
    op::Experts mixture{
        {}, 2, {{Function::Min, 0, random_constant(70)}, {Function::Silu}}, {{Function::Max, 0, random_constant(70)}}};
    while (mixture.experts.size() < 4) mixture.experts.push_back({product(70, 10), product(70, 10), product(67, 70)});
    check(experts(random_input(20, 10), route(random_input(20, 4), {2}), mixture));
}

}  // namespace
}  // namespace quern
