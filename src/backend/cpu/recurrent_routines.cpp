// The ops that keep their state in slots. A step reads one slot and writes another, or the same one.
#include <algorithm>
#include <utility>

#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

/// Rows [first, end) are all that one sequence has in the step.
struct Stretch {
    int first = 0;
    int end = 0;
};

int count_sequences(RowSet rows) { return rows.back().sequence - rows.front().sequence + 1; }

/// Empty for a sequence that sits the step out.
Stretch stretch_of(RowSet rows, int index) {
    const auto start_of = [&](int sequence) {
        return static_cast<int>(std::ranges::lower_bound(rows, sequence, {}, &Row::sequence) - rows.begin());
    };
    return {start_of(rows.front().sequence + index), start_of(rows.front().sequence + index + 1)};
}

/// Some columns of one head's matrix, which one task takes through a sequence's rows.
struct Part {
    int head;
    int first;
    int columns;
};

/// Calls `visit(stretch, part, state)` on the whole team, for each sequence and each part of a slot, with the state as
/// the stretch finds it. A stretch ends early at a row whose state is to be kept.
void for_each_part(const Work& work, const StateMemory& memory, int slot, int part_size, auto visit) {
    const SlotSpec& spec = memory.slot(slot);
    const int parts_of_head = divide_up(spec.columns, part_size);
    const int parts = spec.heads * parts_of_head;
    work.team.for_each(count_sequences(work.rows) * parts, [&](int task, int /*worker*/) {
        const Stretch all = stretch_of(work.rows, task / parts);
        if (all.first == all.end) return;
        const int first = task % parts_of_head * part_size;
        const Part part{task % parts / parts_of_head, first, std::min(part_size, spec.columns - first)};
        const auto state_in = [&](PageId page) { return memory.matrix(slot, part.head, page).from(0, first); };
        const auto copy = [&, padded = round_up(part.columns, kStripRows)](PageId from, PageId to) {
            for (int i = 0; i < spec.rows; ++i) {
                from == kNoPage ? std::fill_n(state_in(to).row(i), padded, 0.0F)
                                : std::copy_n(state_in(from).row(i), padded, state_in(to).row(i));
            }
        };
        const auto [read, write] = work.batch.slots(work.rows[all.first]);
        if (read != write) copy(read, write);
        for (int start = all.first, end = start + 1; end <= all.end; ++end) {
            const PageId kept = work.rows[end - 1].kept_slot;
            if (kept == kNoPage && end < all.end) continue;
            visit(Stretch{std::exchange(start, end), end}, part, state_in(write));
            if (kept != kNoPage) copy(write, kept);
        }
    });
}

class PreviousRoutine : public Routine {
public:
    PreviousRoutine(int slot, const StateMemory& state)
        : state_(state), slot_(slot), width_(state.slot(slot).columns) {}

    void run(const Work& work) const override {
        work.team.for_each(work.count(), [&](int row, int /*worker*/) {
            float* y = work.output.row(row);
            if (const PageId kept = work.rows[row].kept_slot; kept != kNoPage)
                std::copy_n(work.inputs[0].row(row), width_, state_.matrix(slot_, 0, kept).data);
            if (row > 0 && work.rows[row - 1].sequence == work.rows[row].sequence) {
                std::copy_n(work.inputs[0].row(row - 1), width_, y);
                return;
            }
            // The task that reads the slot also writes it, so the two cannot race.
            const auto [read, write] = work.batch.slots(work.rows[row]);
            read == kNoPage ? std::fill_n(y, width_, 0.0F) : std::copy_n(state_.matrix(slot_, 0, read).data, width_, y);
            const int last = stretch_of(work.rows.subspan(row), 0).end + row - 1;
            std::copy_n(work.inputs[0].row(last), width_, state_.matrix(slot_, 0, write).data);
        });
    }

private:
    const StateMemory& state_;
    int slot_;
    int width_;
};

class ConvolveRoutine : public Routine {
public:
    ConvolveRoutine(op::Convolve op, const Resources& resources)
        : resources_(resources), op_(std::move(op)), spec_(resources.state.slot(op_.slot)) {}

    void run(const Work& work) const override {
        constexpr int kPart = 1024;
        for_each_part(work, resources_.state, op_.slot, kPart, [&](Stretch stretch, Part part, View earlier) {
            const int first = part.first;
            const int features = part.columns;
            const auto input = [&](int row) -> const float* {
                return row < stretch.first ? earlier.row(row - stretch.first + spec_.rows)
                                           : work.inputs[0].row(row) + first;
            };
            const ConstView taps{op_.taps->data() + first, static_cast<size_t>(spec_.columns)};
            std::array<const float*, op::Convolve::kMostTaps> latest{};
            for (int row = stretch.first; row < stretch.end; ++row) {
                for (int tap = 0; tap <= spec_.rows; ++tap) latest[tap] = input(row - spec_.rows + tap);
                resources_.kernels.convolve(std::span(latest).first(spec_.rows + 1), taps, features,
                                            work.output.row(row) + first);
            }
            for (int i = 0; i < spec_.rows; ++i)
                std::copy_n(input(stretch.end - spec_.rows + i), features, earlier.row(i));
        });
    }

private:
    const Resources& resources_;
    op::Convolve op_;
    SlotSpec spec_;
};

class ScanRoutine : public Routine {
public:
    ScanRoutine(op::Scan op, const Resources& resources)
        : resources_(resources), op_(std::move(op)), spec_(resources.state.slot(op_.slot)) {}

    void run(const Work& work) const override {
        constexpr int kPart = 128;  // whose states and rates stay in L1 while the tokens pass
        for_each_part(work, resources_.state, op_.slot, kPart, [&](Stretch stretch, Part part, View state) {
            const int first = part.first;
            const auto input = [&](op::Scan::Input which, int column) {
                return work.inputs[which].from(stretch.first, column);
            };
            using enum op::Scan::Input;
            resources_.kernels.scan_features(
                {.features = part.columns,
                 .states = spec_.rows,
                 .tokens = stretch.end - stretch.first,
                 .rates = {op_.rates->data() + first, static_cast<size_t>(spec_.columns)},
                 .state = state,
                 .inputs = {input(X, first), input(StepSize, first), input(Write, 0), input(Read, 0)},
                 .results = work.output.from(stretch.first, first)});
        });
    }

private:
    const Resources& resources_;
    op::Scan op_;
    SlotSpec spec_;
};

/// A task is one head of one sequence.
class RecurRoutine : public Routine {
public:
    RecurRoutine(const op::Recur& op, const Resources& resources)
        : resources_(resources), op_(op), spec_(resources.state.slot(op.slot)) {}

    void run(const Work& work) const override {
        for_each_part(work, resources_.state, op_.slot, spec_.columns, [&](Stretch stretch, Part part, View state) {
            const int first = part.head * part.columns;
            HeadScan job{.size = part.columns,
                         .tokens = stretch.end - stretch.first,
                         .reads_before_update = op_.read == op::Recur::Read::BeforeUpdate,
                         .state = state,
                         .inputs = {},
                         .results = work.output.from(stretch.first, first)};
            for (size_t input = 0; input < work.inputs.size(); ++input)
                job.inputs[input] = work.inputs[input].from(stretch.first, first);
            resources_.kernels.scan(job);
        });
    }

private:
    const Resources& resources_;
    op::Recur op_;
    SlotSpec spec_;
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Previous& op, const Node& /*node*/, const Resources& resources) {
    return std::make_unique<PreviousRoutine>(op.slot, resources.state);
}

std::unique_ptr<Routine> make_routine(const op::Convolve& op, const Node& /*node*/, const Resources& resources) {
    return std::make_unique<ConvolveRoutine>(op, resources);
}

std::unique_ptr<Routine> make_routine(const op::Scan& op, const Node& /*node*/, const Resources& resources) {
    return std::make_unique<ScanRoutine>(op, resources);
}

std::unique_ptr<Routine> make_routine(const op::Recur& op, const Node& /*node*/, const Resources& resources) {
    return std::make_unique<RecurRoutine>(op, resources);
}

}  // namespace quern::cpu
