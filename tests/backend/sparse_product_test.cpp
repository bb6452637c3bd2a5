// A projection that only a sparse value multiplies reads just the rows that are wanted.
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "graph/passes.h"
#include "graph/trace.h"
#include "support/random_tensors.h"
#include "support/run_graph.h"

namespace quern {
namespace {

constexpr int kTokens = 37;

class SparseProduct : public testing::TestWithParam<std::string> {
protected:
    /// Token t's row is row t of `values`.
    Value input(int width, const std::vector<float>& values) {
        return lookup(graph, {make_matrix(Tensor::of_floats({kTokens, width}, values))});
    }
    test::Table run(Value output, size_t chunk, int threads) {
        graph.output = output.node;
        std::vector<Token> tokens(kTokens);
        std::iota(tokens.begin(), tokens.end(), 0);
        const Capacity capacity = test::capacity_for(graph, kTokens, TensorType::F32);
        return test::run_graph(*make_cpu_backend(fuse(prune_rows(graph)), capacity, {threads, GetParam()}), graph,
                               tokens, chunk);
    }

    Graph graph;
    std::minstd_rand random;
};

TEST_P(SparseProduct, EqualsTheDenseOneForEveryTypeAndBatch) {
    constexpr int kRows = 150;
    for (const TensorType type : test::every_type()) {
        SCOPED_TRACE(type_name(type));
        graph = {};
        const Value x = input(512, test::random_values(kTokens * 512, random));
        // From no column at all for the first tokens, to every one for the last.
        std::vector<float> gates = test::random_values(kTokens * kRows, random);
        for (size_t i = 0; i < gates.size(); ++i) {
            const size_t token = i / kRows;
            gates[i] += static_cast<float>(token) / 3 - 6;
        }
        const Value gate = relu(input(kRows, gates));
        const op::Projection up{make_matrix(test::random_matrix(type, kRows, 512, random)),
                                make_constant(test::random_values(kRows, random))};
        const Value sparse = times_sparse(project(x, up), gate);
        const test::Table whole = run(sparse, kTokens, 1);
        EXPECT_EQ(whole, run(project(x, up) * gate, kTokens, 1));
        EXPECT_TRUE(test::same_bits(whole, run(sparse, 1, 2)));
        EXPECT_TRUE(test::same_bits(whole, run(sparse, 5, 7)));
    }
}

TEST_P(SparseProduct, LeavesUnwantedRowsOut) {
    const Matrix up = make_matrix(Tensor::of_floats({2, 1}, std::vector<float>{NAN, 3}));
    std::vector<float> gates(2 * kTokens, 2);
    gates[0] = 0;
    const Value x = input(1, std::vector<float>(kTokens, 1));
    EXPECT_EQ(run(times_sparse(project(x, {up, nullptr}), input(2, gates)), kTokens, 1)[0], (std::vector<float>{0, 6}));
}

TEST_P(SparseProduct, MayShareItsMatrixWithOtherOps) {
    const Matrix table = make_matrix(test::random_matrix(TensorType::Q8_0, 64, 64, random));
    const Value gate = relu(input(64, test::random_values(kTokens * 64, random)));
    const Value first = project(lookup(graph, {table}), {table, nullptr});
    const test::Table sparse = run(project(times_sparse(first, gate), {table, nullptr}), kTokens, 2);
    const Value again = project(lookup(graph, {table}), {table, nullptr});
    EXPECT_EQ(sparse, run(project(again * gate, {table, nullptr}), kTokens, 2));
}

INSTANTIATE_TEST_SUITE_P(Cpu, SparseProduct, testing::ValuesIn(cpu::available_kernels()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace quern
