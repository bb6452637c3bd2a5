// The structure that the passes produce. tests/engine checks that they keep every family's results.
#include "graph/passes.h"

#include <gtest/gtest.h>

#include <map>

#include "graph/memory_plan.h"
#include "graph/trace.h"

namespace quern {
namespace {

Matrix matrix(int rows, int columns) {
    auto tensor = std::make_shared<Tensor>();
    tensor->shape = {rows, columns};
    return tensor;
}
Value linear(Value x, int width) { return project(x, {matrix(width, x.width()), nullptr}); }
Value norm(Value x) { return normalize(x, {op::Norm::Kind::Rms, x.width(), 1}); }

Graph decoder(int layers) {
    Graph graph;
    Value x = lookup(graph, {matrix(50, 32)});
    for (int layer = 0; layer < layers; ++layer) {
        const Cache cache = declare_cache(graph, {1, 8});
        const Value n = norm(x);
        const Value q = linear(n, 16);
        const Value k = linear(n, 8);
        store(cache, k, linear(n, 8));
        x = x + linear(attend(q, cache, 1), 32);
        const Value m = norm(x);
        const Value gate = activate(Function::Silu, linear(m, 100));
        x = x + linear(gate * linear(m, 100), 32);
    }
    graph.output = linear(norm(x), 50).node;
    return graph;
}

/// A letter for each node, in lower case if it computes only the wanted rows.
std::string outline(const Graph& graph) {
    const auto letter_of = [](const Op& op) {
        if (std::holds_alternative<op::Lookup>(op)) return 'T';
        if (std::holds_alternative<op::Norm>(op)) return 'N';
        if (std::holds_alternative<op::Linear>(op)) return 'L';
        if (std::holds_alternative<op::Elementwise>(op)) return 'E';
        if (std::holds_alternative<op::Attend>(op)) return 'A';
        if (std::holds_alternative<op::Slice>(op)) return 'V';
        if (std::holds_alternative<op::KeepWanted>(op)) return 'K';
        return writes_state(op) ? 'S' : 'X';
    };
    std::string letters;
    for (const Node& node : graph.nodes)
        letters += static_cast<char>(letter_of(node.op) | (node.rows.wanted ? 0x20 : 0));
    return letters;
}

TEST(PruneRows, OnlyWhatFeedsAStoreKeepsAllRows) {
    EXPECT_EQ(outline(decoder(1)), "TNLLLSALENLELELENL");
    EXPECT_EQ(outline(prune_rows(decoder(1))), "TNklLLSalkenlelelenl");
}

TEST(PruneRows, RecurrentStateNeedsAllRows) {
    Graph graph;
    graph.output = linear(previous(norm(lookup(graph, {matrix(5, 4)}))), 9).node;
    EXPECT_EQ(outline(prune_rows(graph)), "TNSkl");
}

TEST(PruneRows, AnImageCacheNeedsOnlyRealPatches) {
    Graph graph;
    const Value keys = real_patches(linear(patch_pixels(graph, 4), 8));
    store(declare_cache(graph, {1, 8, 0, CacheSpec::Of::Image}), keys, keys);
    graph.output = lookup(graph, {matrix(5, 4)}).node;
    EXPECT_EQ(outline(prune_rows(graph)), "xlst");
}

TEST(PruneRows, DropsWhatNothingUses) {
    Graph graph;
    const Value x = lookup(graph, {matrix(5, 4)});
    linear(x, 9);
    graph.output = norm(x).node;
    EXPECT_EQ(outline(prune_rows(graph)), "tn");
}

TEST(Fuse, ALayerBecomesFourLinears) {
    const Graph graph = fuse(decoder(1));
    ASSERT_EQ(outline(graph), "TLVVVSALLLL");
    const auto& qkv = std::get<op::Linear>(graph.nodes[1].op);
    EXPECT_TRUE(qkv.norm && qkv.parts.size() == 3);
    const auto& gated = std::get<op::Linear>(graph.nodes[8].op);
    EXPECT_TRUE(gated.norm && gated.partner && gated.steps.size() == 2);
    EXPECT_EQ(gated.steps.back().operand, Step::kPartner);
}

TEST(Fuse, JoinsChainsButKeepsValuesThatAreUsedTwice) {
    Graph graph;
    const Value x = lookup(graph, {matrix(5, 4)});
    const Value twice = activate(Function::Relu, activate(Function::Silu, x) + x);
    graph.output = (x + twice * twice).node;
    const Graph fused = fuse(graph);
    ASSERT_EQ(outline(fused), "TEE");
    EXPECT_EQ(std::get<op::Elementwise>(fused.nodes[1].op).steps.size(), 3);
    EXPECT_EQ(std::get<op::Elementwise>(fused.nodes[2].op).steps.size(), 2);
}

TEST(Fuse, KeepsTheOrderOfASubtraction) {
    Graph graph;
    const Value x = lookup(graph, {matrix(5, 4)});
    graph.output = (x - linear(x, 4)).node;
    EXPECT_EQ(outline(fuse(graph)), "TLE");
}

TEST(MemoryPlan, RowsNeverShareSpace) {
    const Graph graph = fuse(prune_rows(decoder(3)));
    const BatchLimits limits{7, 2};
    const MemoryPlan plan = plan_memory(graph, limits);
    std::map<size_t, std::pair<int, int>> owners;
    for (NodeId id = 0; id < graph.size(); ++id) {
        for (int row = 0; row < limits.of(graph.nodes[id].rows); ++row) {
            const std::pair owner(graph.nodes[id].rows.index(), row);
            for (int i = 0; i < graph.nodes[id].width; ++i) {
                const size_t cell = plan.places[id].offset + row * plan.places[id].stride + i;
                ASSERT_EQ(owners.try_emplace(cell, owner).first->second, owner);
            }
        }
    }
}

TEST(MemoryPlan, NoResultIsOverwrittenBeforeItsLastUse) {
    const Graph graph = fuse(prune_rows(decoder(3)));
    const BatchLimits limits{7, 2};
    const MemoryPlan plan = plan_memory(graph, limits);
    std::vector<NodeId> writer(plan.arena_size, -1);
    const auto for_each_cell = [&](NodeId id, auto visit) {
        for (int row = 0; row < limits.of(graph.nodes[id].rows); ++row) {
            for (int i = 0; i < graph.nodes[id].width; ++i)
                visit(writer.at(plan.places[id].offset + row * plan.places[id].stride + i));
        }
    };
    const auto is_view = [&](NodeId id) { return std::holds_alternative<op::Slice>(graph.nodes[id].op); };
    for (NodeId id = 0; id < graph.size(); ++id) {
        if (!is_view(id)) for_each_cell(id, [&](NodeId& cell) { cell = id; });
        for (const NodeId input : graph.nodes[id].inputs) {
            for_each_cell(input,
                          [&](NodeId cell) { ASSERT_EQ(cell, is_view(input) ? graph.nodes[input].inputs[0] : input); });
        }
    }
}

TEST(MemoryPlan, DoesNotGrowWithDepth) {
    EXPECT_EQ(plan_memory(fuse(decoder(40)), {512, 512}).arena_size,
              plan_memory(fuse(decoder(6)), {512, 512}).arena_size);
}

}  // namespace
}  // namespace quern
