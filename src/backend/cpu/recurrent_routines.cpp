// The ops that keep their state in slots. A step reads one slot and writes another, or the same one.
#include <algorithm>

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

/// Calls `visit(stretch, first feature, features)` for each sequence and each part of a row, on the whole team.
void for_each_part(const Work& work, int width, int part_size, auto visit) {
    const int parts = divide_up(width, part_size);
    work.team.for_each(count_sequences(work.rows) * parts, [&](int task, int /*worker*/) {
        const Stretch stretch = stretch_of(work.rows, task / parts);
        const int first = task % parts * part_size;
        if (stretch.first < stretch.end) visit(stretch, first, std::min(part_size, width - first));
    });
}

/// Some columns of a head's matrix in the slot that a row's sequence writes, once they hold what it starts from.
View started_state(const Work& work, int row, const StateMemory& memory, int slot, int head, int first, int columns) {
    const auto [read, write] = work.batch.slots(work.rows[row]);
    const View state = memory.matrix(slot, head, write).from(0, first);
    const int padded = round_up(columns, kStripRows);
    for (int i = 0; read != write && i < memory.slot(slot).rows; ++i) {
        read == kNoPage ? std::fill_n(state.row(i), padded, 0.0F)
                        : std::copy_n(memory.matrix(slot, head, read).row(i) + first, padded, state.row(i));
    }
    return state;
}

class PreviousRoutine : public Routine {
public:
    PreviousRoutine(int slot, const StateMemory& state)
        : state_(state), slot_(slot), width_(state.slot(slot).columns) {}

    void run(const Work& work) const override {
        work.team.for_each(work.count(), [&](int row, int /*worker*/) {
            float* y = work.output.row(row);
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
        for_each_part(work, spec_.columns, kPart, [&](Stretch stretch, int first, int features) {
            const View earlier = started_state(work, stretch.first, resources_.state, op_.slot, 0, first, features);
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
        for_each_part(work, spec_.columns, kPart, [&](Stretch stretch, int first, int features) {
            const auto input = [&](op::Scan::Input which, int column) {
                return work.inputs[which].from(stretch.first, column);
            };
            using enum op::Scan::Input;
            resources_.kernels.scan_features(
                {.features = features,
                 .states = spec_.rows,
                 .tokens = stretch.end - stretch.first,
                 .rates = {op_.rates->data() + first, static_cast<size_t>(spec_.columns)},
                 .state = started_state(work, stretch.first, resources_.state, op_.slot, 0, first, features),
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
        for_each_part(work, spec_.heads * spec_.columns, spec_.columns, [&](Stretch stretch, int first, int size) {
            HeadScan job{.size = size,
                         .tokens = stretch.end - stretch.first,
                         .reads_before_update = op_.read == op::Recur::Read::BeforeUpdate,
                         .state = started_state(work, stretch.first, resources_.state, op_.slot, first / size, 0, size),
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
