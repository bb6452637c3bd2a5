#include "backend/cpu/cpu_backend.h"

#include <algorithm>

#include "backend/cpu/routine.h"

namespace quern {

namespace cpu {
namespace {

/// Runs a whole step inside one job of the thread team. All memory is reserved here, so a step allocates nothing.
class CpuBackend : public Backend {
public:
    CpuBackend(const Graph& graph, const Capacity& capacity, const CpuOptions& options)
        : team_(options.threads),
          resources_{select_kernels(options.instruction_set), PackedWeights(graph, team_),
                     KvPages(graph.caches, capacity), graph.caches, capacity.batch} {
        const MemoryPlan plan = plan_memory(graph, capacity.batch);
        arena_ = Mapping::of_zeros(sizeof(float) * plan.arena_size);
        const auto view_of = [&](NodeId id) {
            return View{reinterpret_cast<float*>(arena_.data()) + plan.places[id].offset, plan.places[id].stride};
        };
        for (NodeId id = 0; id < graph.size(); ++id) {
            const Node& node = graph.nodes[id];
            Stage stage{make(node), node.rows, {}, view_of(id)};
            for (const NodeId input : node.inputs) stage.inputs.push_back(view_of(input));
            if (stage.routine) stages_.push_back(std::move(stage));
        }
        output_ = view_of(graph.output);
        reserve_scratch();
    }

    ConstView run(const Batch& batch) override {
        team_.run([this, &batch](Worker& worker) {
            float* own = reinterpret_cast<float*>(own_scratch_.data()) + worker.index() * own_floats_;
            for (const Stage& stage : stages_) {
                const RowSet& rows = batch.rows(stage.rows);
                if (rows.size() > 0)
                    stage.routine->run({batch, rows, stage.inputs, stage.output, shared_scratch_.data(), own}, worker);
            }
        });
        return output_;
    }

private:
    struct Stage {
        std::unique_ptr<Routine> routine;
        Rows rows;
        std::vector<ConstView> inputs;
        View output;
    };

    /// Null for a Slice, which the memory plan has already dealt with.
    std::unique_ptr<Routine> make(const Node& node) const {
        return std::visit(
            [&]<class Kind>(const Kind& op) -> std::unique_ptr<Routine> {
                if constexpr (std::is_same_v<Kind, op::Slice>) {
                    return nullptr;
                } else {
                    return make_routine(op, node, resources_);
                }
            },
            node.op);
    }

    void reserve_scratch() {
        constexpr size_t kLineFloats = 16;
        size_t shared_bytes = 0;
        for (const Stage& stage : stages_) {
            const Routine::Scratch scratch = stage.routine->scratch();
            shared_bytes = std::max(shared_bytes, scratch.shared_bytes);
            own_floats_ = std::max(own_floats_, round_up(scratch.own_floats, kLineFloats));
        }
        shared_scratch_ = Mapping::of_zeros(shared_bytes);
        own_scratch_ = Mapping::of_zeros(sizeof(float) * own_floats_ * team_.size());
    }

    ThreadTeam team_;
    Resources resources_;
    Mapping arena_;
    Mapping shared_scratch_;
    Mapping own_scratch_;
    size_t own_floats_ = 0;
    std::vector<Stage> stages_;
    View output_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const Graph& graph, const Capacity& capacity, const CpuOptions& options) {
    return std::make_unique<cpu::CpuBackend>(graph, capacity, options);
}

}  // namespace quern
