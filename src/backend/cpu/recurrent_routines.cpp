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

/// A task is one head of one sequence, whose matrix stays in L1 while the tokens pass.
class RecurRoutine : public Routine {
public:
    RecurRoutine(const op::Recur& op, const Resources& resources)
        : resources_(resources), op_(op), spec_(resources.state.slot(op.slot)) {}

    void run(const Work& work) const override {
        work.team.for_each(count_sequences(work.rows) * spec_.heads, [&](int task, int /*worker*/) {
            const Stretch stretch = stretch_of(work.rows, task / spec_.heads);
            if (stretch.first < stretch.end) scan(work, stretch, task % spec_.heads);
        });
    }

private:
    void scan(const Work& work, Stretch stretch, int head) const {
        const auto [read, write] = work.batch.slots(work.rows[stretch.first]);
        HeadScan job{.size = spec_.columns,
                     .tokens = stretch.end - stretch.first,
                     .reads_before_update = op_.read == op::Recur::Read::BeforeUpdate,
                     .state = resources_.state.matrix(op_.slot, head, write),
                     .inputs = {},
                     .results = work.output.from(stretch.first, head * spec_.columns)};
        for (size_t input = 0; input < work.inputs.size(); ++input)
            job.inputs[input] = work.inputs[input].from(stretch.first, head * spec_.columns);

        const size_t floats = spec_.rows * job.state.stride;
        if (read == kNoPage) {
            std::fill_n(job.state.data, floats, 0.0F);
        } else if (read != write) {
            std::copy_n(resources_.state.matrix(op_.slot, head, read).data, floats, job.state.data);
        }
        resources_.kernels.scan(job);
    }

    const Resources& resources_;
    op::Recur op_;
    SlotSpec spec_;
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Previous& op, const Node& /*node*/, const Resources& resources) {
    return std::make_unique<PreviousRoutine>(op.slot, resources.state);
}

std::unique_ptr<Routine> make_routine(const op::Recur& op, const Node& /*node*/, const Resources& resources) {
    return std::make_unique<RecurRoutine>(op, resources);
}

}  // namespace quern::cpu
