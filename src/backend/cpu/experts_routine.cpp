// op::Experts. The batch's tokens are grouped by expert, so that each expert's weights are read once for all of them.
//
// A visit is one token's use of one expert, and visits are numbered by expert, then by token. A token's results are
// added up in the order of the experts, so they do not depend on the other tokens, nor on the order in which experts
// come from the disk.
#include <algorithm>

#include "backend/cpu/expert_cache.h"
#include "backend/cpu/product.h"
#include "backend/cpu/routine.h"
#include "base/error.h"

namespace quern::cpu {

namespace {

class ExpertsRoutine : public Routine {
public:
    ExpertsRoutine(const op::Experts& op, const Node& node, const Resources& resources)
        : kernels_(resources.kernels),
          cache_(resources.expert_cache),
          mixture_(cache_ != nullptr ? cache_->mixture_of(op) : 0),
          gate_steps_(op.gate_steps),
          up_steps_(op.up_steps),
          hidden_(rows_of(op.experts[0].gate.weight)),
          width_(node.width),
          most_visits_(static_cast<size_t>(resources.limits.of(node.rows)) * op.chosen) {
        const auto bind = [&](const op::Experts::Product& product) {
            const PackedMatrix* matrix = resources.weights.find(product.weight);
            Weight bound{matrix, product.bias, kernels_.product(matrix->type), resources.watcher_of(product.weight),
                         product.updates};
            for (const op::Experts::Update& update : product.updates)
                largest_rank_ = std::max<size_t>(largest_rank_, update.rank);
            if (bound.watcher) is_watched_ = true;
            visit_bytes_ = std::max(visit_bytes_, round_up(most_token_bytes(bound.kernels, matrix->columns), kLine));
            product_floats_ = std::max(product_floats_, scratch_floats(*matrix));
            return bound;
        };
        for (const op::Experts::Expert& e : op.experts) experts_.push_back({bind(e.gate), bind(e.up), bind(e.down)});
        // An odd number of lines, for the reason that the arena has.
        stride_ = (divide_up(sizeof(float) * std::max(hidden_, width_), kLine) | 1) * kLine / sizeof(float);
    }

    /// The shared memory holds the plan, two areas of activations, and the areas of floats.
    Scratch scratch() const override {
        const size_t float_areas = largest_rank_ > 0 ? 3 : 1;
        return {plan_bytes() + most_visits_ * (2 * visit_bytes_ + float_areas * sizeof(float) * stride_),
                std::max(kBlockFloats + product_floats_, largest_rank_)};
    }

    void run(const Work& work) const override {
        Plan plan = make_plan(work);
        if (cache_ != nullptr && work.inputs.size() > 2) cache_->expect(mixture_ + 1, work.inputs[2], work.count());
        work.for_each(plan.visits, [&](const Work& mine, int visit) {
            const int expert = plan.experts[visit];
            const float* x = work.inputs[0].row(plan.tokens[visit]);
            activations(work, plan, expert, &Expert::gate).prepare(visit - plan.starts[expert], x);
            if (!experts_[expert].up_reads_as_gate())
                activations(work, plan, expert, &Expert::up).prepare(visit - plan.starts[expert], x);
            for (const auto which : {&Expert::gate, &Expert::up}) compute_updates(mine, plan, visit, which, x);
        });
        if (cache_ == nullptr) {
            for (int expert = 0; expert < std::ssize(experts_); ++expert) add_to_wave(plan, expert);
            run_wave(work, plan);
        } else {
            for (std::span<const int> ready; !(ready = cache_->take(mixture_)).empty(); cache_->release(mixture_)) {
                plan.piece_count = plan.wave_visits = 0;
                for (const int expert : ready) add_to_wave(plan, expert);
                run_wave(work, plan);
            }
        }
        const View visits = float_area(work, plan, 0);
        work.for_each(work.count(), [&](const Work& mine, int token) { add_up(mine, plan, visits, token); });
    }

private:
    static constexpr size_t kLine = 64;

    struct Weight {
        const PackedMatrix* matrix;
        Constant bias;
        ProductKernels kernels;
        InputWatcher watcher;
        std::vector<op::Experts::Update> updates;

        void show(const float* x) const {
            if (watcher) watcher({x, static_cast<size_t>(matrix->columns)});
        }
    };
    struct Expert {
        Weight gate;
        Weight up;
        Weight down;

        bool up_reads_as_gate() const { return up.kernels.prepares_as(gate.kernels); }
    };
    /// A block of one expert's visits.
    struct Piece {
        int expert;
        Range block;
    };
    /// A wave is the experts that run together: all of them, or those that the cache has ready.
    struct Plan {
        int* starts;   // each expert's first visit, then the count
        int* tokens;   // by visit
        int* experts;  // by visit
        int* wave;     // its visits
        Piece* pieces;
        int visits = 0;
        int wave_visits = 0;
        int piece_count = 0;
    };

    size_t plan_bytes() const {
        return round_up(sizeof(int) * (experts_.size() + 1 + 3 * most_visits_) + sizeof(Piece) * most_visits_, kLine);
    }

    Plan make_plan(const Work& work) const {
        int* starts = reinterpret_cast<int*>(work.shared);
        int* tokens = starts + experts_.size() + 1;
        Plan plan{starts, tokens, tokens + most_visits_, tokens + 2 * most_visits_,
                  reinterpret_cast<Piece*>(tokens + 3 * most_visits_)};
        for (int expert = 0; expert < std::ssize(experts_); ++expert) {
            starts[expert] = plan.visits;
            for (int token = 0; token < work.count(); ++token) {
                if (work.inputs[1].row(token)[expert] == 0) continue;
                QUERN_ASSERT(static_cast<size_t>(plan.visits) < most_visits_);
                plan.tokens[plan.visits] = token;
                plan.experts[plan.visits++] = expert;
            }
        }
        starts[experts_.size()] = plan.visits;
        return plan;
    }

    void add_to_wave(Plan& plan, int expert) const {
        const int count = plan.starts[expert + 1] - plan.starts[expert];
        for (int i = 0; i < count; ++i) plan.wave[plan.wave_visits++] = plan.starts[expert] + i;
        const int length = count > 0 ? block_length(count, visit_bytes_) : 0;
        for (int first = 0; first < count; first += length)
            plan.pieces[plan.piece_count++] = {expert, {first, std::min(length, count - first)}};
    }

    void run_wave(const Work& work, const Plan& plan) const {
        const View visits = float_area(work, plan, 0);
        const auto for_each_product = [&](Weight Expert::*which, auto multiply) {
            const PackedMatrix& shape = *(experts_.front().*which).matrix;
            const ProductTasks tasks(plan.piece_count, shape.bands(), work.team.size());
            work.for_each(tasks.count(), [&](const Work& mine, int index) {
                const ProductTask task = tasks.at(index);
                const Piece& piece = plan.pieces[task.block];
                const Range rows = rows_of_task(shape, task.band * kBandRows, task.rows);
                if (rows.count > 0)
                    multiply(mine, piece, rows, visits.from(plan.starts[piece.expert] + piece.block.first, rows.first));
            });
        };
        for_each_product(&Expert::gate, [&](const Work& mine, const Piece& piece, Range rows, View hidden) {
            const View up{mine.own, kBandRows};
            multiply(mine, plan, piece, &Expert::gate, rows, hidden);
            multiply(mine, plan, piece, &Expert::up, rows, up);
            apply(gate_steps_, hidden, piece.block, rows);
            apply(up_steps_, up, piece.block, rows);
            kernels_.apply(Function::Multiply, hidden, up, piece.block.count, rows.count);
        });
        work.for_each(is_watched_ ? plan.piece_count : 0, [&](const Work& mine, int index) {
            if (plan.pieces[index].block.first == 0) show_inputs(mine, plan, visits, plan.pieces[index].expert);
        });
        work.for_each(plan.wave_visits, [&](const Work& mine, int index) {
            const int visit = plan.wave[index];
            const int expert = plan.experts[visit];
            activations(work, plan, expert, &Expert::down).prepare(visit - plan.starts[expert], visits.row(visit));
            compute_updates(mine, plan, visit, &Expert::down, visits.row(visit));
        });
        for_each_product(&Expert::down, [&](const Work& mine, const Piece& piece, Range rows, View result) {
            multiply(mine, plan, piece, &Expert::down, rows, result);
        });
    }

    /// The input of one of an expert's weights. The gate's and down's lie in a first area, and up's may in a second.
    Activations activations(const Work& work, const Plan& plan, int expert, Weight Expert::*which) const {
        const Weight& weight = experts_[expert].*which;
        const bool apart = which == &Expert::up && !experts_[expert].up_reads_as_gate();
        const int tokens = plan.starts[expert + 1] - plan.starts[expert];
        return {weight.kernels.for_tokens(tokens), weight.matrix->columns, tokens,
                work.shared + plan_bytes() + (plan.starts[expert] + (apart ? plan.visits : 0)) * visit_bytes_};
    }

    /// A row for each visit. Area 0 holds its hidden features, and later its result. The others hold what adapters add.
    View float_area(const Work& work, const Plan& plan, int area) const {
        return View{reinterpret_cast<float*>(work.shared + plan_bytes() + 2 * plan.visits * visit_bytes_), stride_}
            .from(area * plan.visits, 0);
    }
    View updates_area(const Work& work, const Plan& plan, Weight Expert::*which) const {
        return float_area(work, plan, which == &Expert::up ? 2 : 1);
    }

    void compute_updates(const Work& work, const Plan& plan, int visit, Weight Expert::*which, const float* x) const {
        const Weight& weight = experts_[plan.experts[visit]].*which;
        if (weight.updates.empty()) return;
        const int outputs = weight.matrix->rows;
        float* y = updates_area(work, plan, which).row(visit);
        float* narrow = work.own;
        std::fill_n(y, outputs, 0.0F);
        for (const auto& [of, rank, down, up] : weight.updates) {
            const float strength = work.batch.strength(of, work.rows[plan.tokens[visit]]);
            if (strength == 0) continue;
            std::fill_n(narrow, rank, 0.0F);
            for (int64_t i = 0; i < weight.matrix->columns; ++i)
                kernels_.add_scaled(x[i], &(*down)[i * rank], rank, narrow);
            for (int64_t r = 0; r < rank; ++r)
                kernels_.add_scaled(strength * narrow[r], &(*up)[r * outputs], outputs, y);
        }
    }

    void multiply(const Work& work, const Plan& plan, const Piece& piece, Weight Expert::*which, Range rows,
                  View result) const {
        const Weight& weight = experts_[piece.expert].*which;
        multiply_block(*weight.matrix, rows, activations(work, plan, piece.expert, which), piece.block,
                       work.own + kBlockFloats, result);
        if (weight.bias)
            kernels_.apply(Function::Add, result, {weight.bias->data() + rows.first, 0}, piece.block.count, rows.count);
        if (!weight.updates.empty()) {
            const View added =
                updates_area(work, plan, which).from(plan.starts[piece.expert] + piece.block.first, rows.first);
            kernels_.apply(Function::Add, result, added, piece.block.count, rows.count);
        }
    }

    void apply(std::span<const Step> steps, View values, Range block, Range rows) const {
        for (const Step& step : steps) {
            const ConstView operand{step.constant ? step.constant->data() + rows.first : nullptr, 0};
            kernels_.apply(step.function, values, operand, block.count, rows.count);
        }
    }

    void show_inputs(const Work& work, const Plan& plan, ConstView hidden, int expert) const {
        const auto& [gate, up, down] = experts_[expert];
        for (int visit = plan.starts[expert]; visit < plan.starts[expert + 1]; ++visit) {
            gate.show(work.inputs[0].row(plan.tokens[visit]));
            up.show(work.inputs[0].row(plan.tokens[visit]));
            down.show(hidden.row(visit));
        }
    }

    void add_up(const Work& work, const Plan& plan, ConstView results, int token) const {
        float* y = work.output.row(token);
        std::fill_n(y, width_, 0.0F);
        for (size_t expert = 0; expert < experts_.size(); ++expert) {
            const float weight = work.inputs[1].row(token)[expert];
            if (weight == 0) continue;
            const int* visit =
                std::lower_bound(plan.tokens + plan.starts[expert], plan.tokens + plan.starts[expert + 1], token);
            kernels_.add_scaled(weight, results.row(static_cast<int>(visit - plan.tokens)), width_, y);
        }
    }

    const Kernels& kernels_;
    ExpertCache* cache_;
    int mixture_;
    std::vector<Step> gate_steps_;
    std::vector<Step> up_steps_;
    int hidden_;
    int width_;
    size_t most_visits_;
    size_t visit_bytes_ = 0;  // room for one visit's activations, in any weight's form
    size_t stride_ = 0;
    size_t product_floats_ = 0;
    size_t largest_rank_ = 0;
    bool is_watched_ = false;
    std::vector<Expert> experts_;
};

class Announcement : public Routine {
public:
    Announcement(const op::Experts& op, ExpertCache& cache) : cache_(cache), mixture_(cache.mixture_of(op)) {}

    void run(const Work& work) const override { cache_.choose(mixture_, work.inputs[0], work.count()); }

private:
    ExpertCache& cache_;
    int mixture_;
};

}  // namespace

std::unique_ptr<Routine> make_announcement(const op::Experts& op, ExpertCache& cache) {
    return std::make_unique<Announcement>(op, cache);
}

std::unique_ptr<Routine> make_routine(const op::Experts& op, const Node& node, const Resources& resources) {
    return std::make_unique<ExpertsRoutine>(op, node, resources);
}

}  // namespace quern::cpu
