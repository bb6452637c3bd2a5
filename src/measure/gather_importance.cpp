#include "measure/gather_importance.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "base/error.h"
#include "checkpoint/weights.h"

namespace quern {

namespace {

/// The head is the last product, and often the largest. Without it, the output is what it would have multiplied.
void remove_head(Graph& graph) {
    NodeId id = graph.output;
    while (!std::holds_alternative<op::Linear>(graph.nodes[id].op)) {
        QUERN_ASSERT(!graph.nodes[id].inputs.empty());
        id = graph.nodes[id].inputs.front();
    }
    graph.output = graph.nodes[id].inputs.front();
}

/// The inputs of a matrix at one place in the graph. A matrix that is used twice has two, since the order in which one
/// sum would take their rows depends on the batch.
struct Use {
    void add(std::span<const float> row) {
        for (size_t i = 0; i < row.size(); ++i) sums[i] += double{row[i]} * row[i];
        ++count;
    }

    std::string name;
    size_t part;
    std::vector<double> sums;
    int64_t count = 0;
};

/// The files hold F32.
void require_finite(const Use& use) {
    if (!std::ranges::all_of(use.sums, [](double sum) { return sum <= std::numeric_limits<float>::max(); }))
        fail("the inputs of {} are not finite; the weights may be corrupt, so fetch them again", quote(use.name));
}

Importance total_of(const std::deque<Use>& uses) {
    Importance importance;
    for (const Use& use : uses) {
        Importance::Entry& entry = importance.entries[use.name];
        entry.counts.resize(std::max(entry.counts.size(), use.part + 1));
        entry.sums.resize(entry.counts.size() * use.sums.size());
        entry.counts[use.part] += use.count;
        for (size_t i = 0; i < use.sums.size(); ++i) entry.sums[use.part * use.sums.size() + i] += use.sums[i];
    }
    std::erase_if(importance.entries, [](const auto& named) { return std::ranges::max(named.second.counts) == 0; });
    return importance;
}

/// With every row's output wanted, none is pruned from the last layers. A decoder is made to repeat what its encoder
/// has read.
void read_whole(Engine& engine, std::vector<Token> tokens) {
    std::vector<SharedPatches> sources;
    if (const std::optional<Token> start = engine.senses().source) {
        sources.push_back(std::make_shared<const Patches>(Patches::of_text(tokens)));
        tokens.pop_back();
        tokens.insert(tokens.begin(), *start);
    }
    Sequence sequence = engine.new_sequence();
    engine.run({{&sequence, tokens, Engine::Logits::All, sources}}, [](size_t, int, std::span<const float>) {});
}

}  // namespace

Importance gather_importance(Model model, EngineOptions options, const TextChunks& chunks, Head head,
                             const std::function<void(int chunks_done)>& on_progress) {
    if (head == Head::LeftOut && model.vocabulary() > 0) remove_head(model.graph);
    std::deque<Use> uses;
    options.context = chunks.size();
    options.watch_inputs = [&](const Tensor& matrix) -> InputWatcher {
        const std::string name = name_for_inputs(matrix.name);
        if (name.empty()) return nullptr;
        uses.push_back({name, static_cast<size_t>(matrix.part), std::vector<double>(matrix.shape[1])});
        return [&use = uses.back()](std::span<const float> row) { use.add(row); };
    };
    Engine engine(model, options);
    for (int index = 0; index < chunks.count(); ++index) {
        const auto chunk = chunks.at(index);
        read_whole(engine, {chunk.begin(), chunk.end()});
        std::ranges::for_each(uses, require_finite);
        on_progress(index + 1);
    }
    Importance importance = total_of(uses);
    importance.chunk_count = chunks.count();
    importance.chunk_size = chunks.size();
    return importance;
}

}  // namespace quern
