#include "backend/cpu/cpu_backend.h"

#include <algorithm>

#include "backend/cpu/expert_cache.h"
#include "backend/cpu/product.h"
#include "backend/cpu/row_functions.h"

namespace quern {

namespace cpu {
namespace {

Resources load_resources(const Graph& graph, const Capacity& capacity, const CpuOptions& options, Channels channels,
                         ThreadTeam& team, ExpertCache* cache) {
    Kernels kernels = select_kernels(options.instruction_set);
    // An F32 cache is how a user asks for full precision.
    if (kernels.rounding_product != nullptr && capacity.kv_type.keys != TensorType::F32)
        kernels.product = kernels.rounding_product;
    return {kernels,
            PackedWeights(graph, team, {kernels.streams, cache, options.locks_weights}, options.on_loaded),
            StateMemory(graph, capacity),
            capacity.batch,
            options.watch_inputs,
            std::move(channels),
            cache};
}

std::unique_ptr<ExpertCache> make_expert_cache(const Graph& graph, const CpuOptions& options) {
    if (options.expert_cache_bytes == 0) return nullptr;
    return std::make_unique<ExpertCache>(graph, options.expert_cache_bytes, options.locks_weights);
}

/// For each of its rows, about what a node's routine touches of the scratch memory that the team shares.
size_t scratch_for_row(const Node& node, const Kernels& kernels) {
    size_t prepared = 0;
    for (const Matrix& matrix : multiplied_matrices(node.op))
        prepared = std::max(prepared, most_token_bytes(kernels.product(matrix->type), columns_of(matrix)));
    const auto* mixture = std::get_if<op::Experts>(&node.op);
    if (mixture == nullptr) return prepared;
    const auto& [gate, up, down] = mixture->experts.front();
    const size_t forms = gate.weight->type == up.weight->type ? 1 : 2;
    const size_t float_areas = gate.updates.empty() && up.updates.empty() && down.updates.empty() ? 1 : 3;
    return mixture->chosen *
           (forms * prepared + float_areas * sizeof(float) * std::max(node.width, rows_of(up.weight)));
}

/// The calling thread goes through a step's stages, and shares their loops with the team. All memory is reserved here,
/// so a step allocates nothing.
class CpuBackend : public Backend, public Share {
public:
    CpuBackend(const Graph& graph, const Capacity& capacity, const CpuOptions& options, Channels channels = {})
        : team_(options.team ? options.team : std::make_shared<ThreadTeam>(options.threads)),
          expert_cache_(make_expert_cache(graph, options)),
          resources_(load_resources(graph, capacity, options, std::move(channels), *team_, expert_cache_.get())),
          plan_(plan_memory(graph, capacity.batch)),
          arena_(Mapping::of_zeros(sizeof(float) * plan_.arena_size)),
          output_(view_of(graph.output)),
          watcher_(options.step_watcher) {
        Routine::Scratch scratch;
        for (NodeId id = 0; id < graph.size(); ++id) {
            const Node& node = graph.nodes[id];
            Stage stage{id, routine_for(node), make_row_function(graph, node, resources_), node.rows, {}, view_of(id)};
            for (const NodeId input : node.inputs) stage.inputs.push_back(view_of(input));
            // A Slice has neither, since the memory plan has dealt with it.
            if (!stage.routine && !stage.row_function) continue;
            if (stage.routine) scratch.cover(stage.routine->scratch());
            (node.rows.of == Rows::Of::Patches ? tower_stages_ : token_stages_).push_back(std::move(stage));
        }
        for (const NodeId id : graph.exports) exports_.emplace_back(view_of(id));
        if (expert_cache_) {
            announce_choices(graph);
            expert_cache_->uncache_files();
        }
        constexpr size_t kLineFloats = 16;
        own_floats_ = round_up(scratch.own_floats, kLineFloats);
        shared_scratch_ = Mapping::of_zeros(scratch.shared_bytes);
        own_scratch_ = Mapping::of_zeros(sizeof(float) * own_floats_ * team_->size());
        if (watcher_ != nullptr) watcher_->loaded(graph);
    }

    ConstView run(const Batch& batch) override {
        start_step(batch);
        if (!batch.is_image()) {
            run_stages(token_stages_, batch);
            return output_;
        }
        const auto start_of = [&](int part) {
            return tower_stages_.begin() + std::ssize(tower_stages_) * part / Batch::kImageParts;
        };
        run_tower({start_of(batch.image_part()), start_of(batch.image_part() + 1)}, batch);
        return {};
    }

    void start_step(const Batch& batch) override {
        // An image's state may have been restored without the tower.
        if (batch.is_image() || !batch.rows({Rows::Of::SightedTokens}).empty())
            resources_.weights.pack_for_images(*team_);
        for (const PageCopy& copy : batch.page_copies()) resources_.state.copy(copy);
        if (expert_cache_) expert_cache_->start_step();
    }

    void run_nodes(const Batch& batch, NodeId first, NodeId end) override {
        const std::span<const Stage> all = batch.is_image() ? tower_stages_ : token_stages_;
        const auto at = [&](NodeId id) { return std::ranges::lower_bound(all, id, {}, &Stage::node); };
        batch.is_image() ? run_tower({at(first), at(end)}, batch) : run_stages({at(first), at(end)}, batch);
    }

    ConstView exported(int index) override { return exports_[index]; }
    ExpertCounts expert_counts() const override { return expert_cache_ ? expert_cache_->counts() : ExpertCounts(); }
    void resize_expert_cache(size_t bytes) override { expert_cache_->resize(bytes); }
    PageStorage* storage() override { return &resources_.state; }

private:
    struct Stage {
        NodeId node;
        std::unique_ptr<Routine> routine;
        RowFunction row_function;
        Rows rows;
        std::vector<ConstView> inputs;
        View output;
        bool is_node = true;  // otherwise it only follows that one
    };

    /// Reads start as soon as the weights are known, which in some families is before attention.
    void announce_choices(const Graph& graph) {
        for (const Node& node : graph.nodes) {
            const auto* mixture = std::get_if<op::Experts>(&node.op);
            if (mixture == nullptr) continue;
            const NodeId weights = node.inputs[1];
            token_stages_.insert(
                std::ranges::upper_bound(token_stages_, weights, {}, &Stage::node),
                {weights, make_announcement(*mixture, *expert_cache_), {}, node.rows, {view_of(weights)}, {}, false});
        }
    }

    View view_of(NodeId id) const {
        return {reinterpret_cast<float*>(arena_.data()) + plan_.places[id].offset, plan_.places[id].stride};
    }

    /// Null for an op that has none.
    std::unique_ptr<Routine> routine_for(const Node& node) const {
        return std::visit(
            [&](const auto& op) -> std::unique_ptr<Routine> {
                if constexpr (requires { make_routine(op, node, resources_); }) {
                    return make_routine(op, node, resources_);
                } else {
                    return nullptr;
                }
            },
            node.op);
    }

    void run_tower(std::span<const Stage> stages, const Batch& batch) {
        run_stages(stages, batch);
        // A tower's activations are large, and seldom needed.
        if (!stages.empty() && &stages.back() == &tower_stages_.back())
            arena_.evict(arena_.bytes().subspan(sizeof(float) * plan_.patches_offset));
    }

    void run_stages(std::span<const Stage> stages, const Batch& batch) {
        while (!stages.empty()) {
            const std::span<const Stage> run = first_run(stages);
            stages = stages.subspan(run.size());
            if (batch.rows(run.front().rows).empty()) continue;
            const bool is_watched = watcher_ != nullptr && run.front().is_node;
            if (is_watched) {
                for (const Stage& stage : run) watcher_->will_compute(stage.node, batch, stage.inputs);
                watcher_->starting();
            }
            run_together(run, batch);
            if (is_watched) watcher_->finished();
        }
    }

    /// A routine, or all the row functions that come next.
    static std::span<const Stage> first_run(std::span<const Stage> stages) {
        const Stage& first = stages.front();
        if (first.routine) return stages.first(1);
        const auto breaks_run = [&](const Stage& stage) { return stage.routine || stage.rows != first.rows; };
        return {stages.begin(), std::ranges::find_if(stages, breaks_run)};
    }

    void run_together(std::span<const Stage> run, const Batch& batch) {
        const Stage& first = run.front();
        const RowSet rows = batch.rows(first.rows);
        const auto work_of = [&](const Stage& stage, int worker) {
            float* own = reinterpret_cast<float*>(own_scratch_.data()) + worker * own_floats_;
            return Work{batch, rows, stage.inputs, stage.output, shared_scratch_.data(), own, own_floats_, *team_};
        };
        if (first.routine) {
            first.routine->run(work_of(first, 0));
            return;
        }
        team_->for_each(static_cast<int>(rows.size()), [&](int row, int worker) {
            for (const Stage& stage : run) stage.row_function(work_of(stage, worker), row, stage.output.row(row));
        });
    }

    std::shared_ptr<ThreadTeam> team_;
    std::unique_ptr<ExpertCache> expert_cache_;
    Resources resources_;
    MemoryPlan plan_;
    Mapping arena_;
    View output_;
    std::vector<ConstView> exports_;
    StepWatcher* watcher_;
    Mapping shared_scratch_;
    Mapping own_scratch_;
    size_t own_floats_ = 0;
    std::vector<Stage> token_stages_;
    std::vector<Stage> tower_stages_;
};

}  // namespace
}  // namespace cpu

size_t measure_cpu_work(const Graph& graph, BatchLimits limits) {
    const cpu::Kernels kernels = cpu::select_kernels("");
    size_t scratch = 0;
    for (const Node& node : graph.nodes)
        scratch = std::max(scratch, limits.of(node.rows) * cpu::scratch_for_row(node, kernels));
    return scratch + sizeof(float) * plan_memory(graph, limits).arena_size;
}

void measure_cpu_state(const Graph& graph, Capacity& capacity) { cpu::StateMemory::measure(graph, capacity); }

ExpertBytes measure_experts(const Graph& graph) {
    const auto sizes = cpu::ExpertCache::Sizes::of(graph);
    return {sizes.stored_bytes, sizes.least_bytes()};
}

std::string chosen_instruction_set(const std::string& choice) { return cpu::select_kernels(choice).name; }

std::unique_ptr<Backend> make_cpu_backend(const Graph& graph, const Capacity& capacity, const CpuOptions& options) {
    return std::make_unique<cpu::CpuBackend>(graph, capacity, options);
}

std::unique_ptr<Share> make_cpu_share(const Graph& graph, const Capacity& capacity, const CpuOptions& options,
                                      Channels channels) {
    return std::make_unique<cpu::CpuBackend>(graph, capacity, options, std::move(channels));
}

}  // namespace quern
