// An adapter is more nodes of the usual ops, so the weights stay as they are and one batch can mix any strengths. At a
// strength of zero those nodes add exact zeros.
#include "adapters/adapter.h"

#include <utility>

#include "checkpoint/made_rows.h"
#include "graph/trace.h"

namespace quern {

namespace {

class Adaptation {
public:
    Adaptation(Graph& graph, const Adapter& adapter, int index) : graph_(graph), adapter_(adapter), index_(index) {}

    void run() {
        const std::vector<Node> old_nodes = std::exchange(graph_.nodes, {});
        std::vector<NodeId> new_ids;
        for (Node node : old_nodes) {
            for (NodeId& input : node.inputs) input = new_ids[input];
            Value result = add_updated(std::move(node));
            for (const auto& [layer, direction] : adapter_.directions) {
                if (graph_.layer_ends[layer] == std::ssize(new_ids)) result = steered(result, direction);
            }
            new_ids.push_back(result.node);
        }
        graph_.renumber_results(new_ids);
        graph_.features = new_ids[graph_.features];
        for (NodeId& end : graph_.layer_ends) end = new_ids[end];
    }

private:
    const LowRankUpdate* find(const Matrix& matrix, bool is_lookup = false) const {
        const auto found = adapter_.updates.find(MatrixUse::of(*matrix, is_lookup));
        return found != adapter_.updates.end() ? &found->second : nullptr;
    }

    Value add_updated(Node node) {
        if (auto* mixture = std::get_if<op::Experts>(&node.op)) update_experts(*mixture);
        const Value result{&graph_, graph_.add(node)};
        if (const auto* linear = std::get_if<op::Linear>(&node.op)) {
            if (const LowRankUpdate* update = find(linear->parts[0].weight))
                return result +
                       raised(*update, project({&graph_, node.inputs[0]}, {make_matrix(update->down), nullptr}));
        } else if (auto* table = std::get_if<op::Lookup>(&node.op)) {
            if (const LowRankUpdate* update = find(table->table, /*is_lookup=*/true)) {
                table->table = make_matrix(update->down);
                return result + raised(*update, lookup(graph_, *table));
            }
        }
        return result;
    }

    Value raised(const LowRankUpdate& update, Value narrow) {
        return project(narrow * strength_like(narrow, update.scale), {make_matrix(update.up), nullptr});
    }

    /// A stream that is several side by side gets the direction in each.
    Value steered(Value stream, const std::vector<float>& direction) {
        std::vector<float> repeated(stream.width());
        for (size_t i = 0; i < repeated.size(); ++i) repeated[i] = direction[i % direction.size()];
        return stream + strength_like(stream, 1) * make_constant(std::move(repeated));
    }

    Value strength_like(Value x, float scale) {
        const auto [entry, is_new] = strengths_.try_emplace({x.width(), x.rows().index(), scale});
        if (is_new) entry->second = graph_.add({op::Strength{index_, scale}, {}, x.width(), x.rows()});
        return {&graph_, entry->second};
    }

    void update_experts(op::Experts& mixture) const {
        for (op::Experts::Expert& expert : mixture.experts) {
            for (op::Experts::Product* product : {&expert.gate, &expert.up, &expert.down}) {
                const LowRankUpdate* update = find(product->weight);
                if (update == nullptr) continue;
                product->updates.push_back({{index_, update->scale},
                                            static_cast<int>(update->up.columns()),
                                            make_constant(transposed(update->down).decode_all()),
                                            make_constant(transposed(update->up).decode_all())});
            }
        }
    }

    Graph& graph_;
    const Adapter& adapter_;
    int index_;
    std::map<std::tuple<int, int, float>, NodeId> strengths_;  // by width, rows and scale
};

}  // namespace

Digest Adapter::digest() const {
    Hasher hasher;
    for (const auto& [use, update] : updates)
        hasher.add(use.name).add(use.part).add(update.down.decode_all()).add(update.up.decode_all()).add(update.scale);
    for (const auto& [layer, direction] : directions) hasher.add(layer).add(direction);
    return hasher.digest();
}

std::map<MatrixUse, Shape> matrix_uses(const Graph& graph) {
    std::map<MatrixUse, Shape> uses;
    for (const Node& node : graph.nodes) {
        if (std::holds_alternative<op::HeadLinear>(node.op)) continue;  // which has no place for an update
        if (const auto* lookup = std::get_if<op::Lookup>(&node.op))
            uses[MatrixUse::of(*lookup->table, /*is_lookup=*/true)] = lookup->table->shape;
        for (const Matrix& matrix : multiplied_matrices(node.op))
            uses[MatrixUse::of(*matrix, /*is_lookup=*/false)] = matrix->shape;
    }
    return uses;
}

void add_adapter(Model& model, const Adapter& adapter, float strength) {
    Adaptation(model.graph, adapter, static_cast<int>(model.strengths.size())).run();
    model.strengths.push_back(strength);
}

}  // namespace quern
