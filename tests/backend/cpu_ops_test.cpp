// Runs ops_test.cpp on every instruction set that this processor has.
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/ops_fixture.h"
#include "support/errors.h"

namespace quern {

std::unique_ptr<Backend> Ops::make_backend(const Capacity& capacity, int threads) const {
    return make_cpu_backend(fuse(prune_rows(graph)), capacity, {threads, GetParam()});
}

/// It has the same bits however it is computed.
void Ops::expect_result(const Table& reference) const {
    const Table whole = on_device(tokens.size(), 1);
    EXPECT_LT(test::worst_relative_error(whole, reference), kRounding);
    EXPECT_TRUE(test::same_bits(whole, on_device(1, 2)));
    EXPECT_TRUE(test::same_bits(whole, on_device(5, 3)));
}

namespace {

TEST_P(Ops, Bf16WeightsMayRoundTheirActivationsUnlessTheCacheIsF32) {
    const bool may_round = cpu::select_kernels(GetParam()).rounding_product != nullptr;
    for (const TensorType cache : {TensorType::F32, TensorType::F16}) {
        kv_type = cache;
        for (const auto [rows, columns, count] : {std::array{3, 1, 2}, {17, 61, 23}, {70, 519, 7}, {5, 256, 137}}) {
            std::vector<float> values = test::random_values(count * columns, random);
            values.front() = 1 + 0x1p-8F;  // ties, one of which goes down and one up
            values.back() = 1 + 0x3p-8F;
            std::vector<float> used = values;
            for (float& value : used) {
                if (value == 0) continue;  // which has no exponent
                const float unit = std::ldexp(1.0F, std::ilogb(value) - 7);
                if (may_round && cache != TensorType::F32) value = std::nearbyint(value / unit) * unit;
            }
            const op::Projection weights{random_matrix(TensorType::BF16, rows, columns), random_constant(rows)};
            const Value found = project(input(columns, values), weights);
            check(found, project(input(columns, used), weights));
        }
    }
}

TEST_P(Ops, AStepFailsWithWhatItsTasksThrowAndTheNextIsUnharmed) {
    const Value x = random_input(9, 20);
    std::vector<Value> parts;
    while (parts.size() < 6) parts.push_back(project(x, {random_matrix(TensorType::F32, 5, 20), nullptr}));
    graph.output = join(parts).node;
    bool is_broken = true;
    const InputWatcher watcher = [&](std::span<const float> /*row*/) {
        if (is_broken) fail("a task is broken");
    };
    const auto backend = make_cpu_backend(fuse(prune_rows(graph)), capacity(),
                                          {3, GetParam(), [&](const Tensor& /*matrix*/) { return watcher; }});
    EXPECT_ERROR(test::run_graph(*backend, graph, tokens, 9), "a task is broken");
    is_broken = false;
    EXPECT_LT(test::worst_relative_error(test::run_graph(*backend, graph, tokens, 9), on_reference()), kRounding);
}

TEST(CpuBackend, RefusesWeightsThatCannotFitInMemory) {
    const auto petabyte = std::make_shared<Tensor>(test::tensor_of(TensorType::F32, {1 << 24, 1 << 24}, {}));
    Graph graph;
    graph.output = project(lookup(graph, {petabyte}), {petabyte, nullptr}).node;
    EXPECT_ERROR(make_cpu_backend(graph, test::capacity_for(graph, 1, TensorType::F16), {}),
                 "the weights need 1125899.9 GB");
}

INSTANTIATE_TEST_SUITE_P(Cpu, Ops, testing::ValuesIn(cpu::available_kernels()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace quern
