// The ops that treat each row alone.
#include <algorithm>
#include <cmath>

#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

template <class ComputeRow>
class RowRoutine : public Routine {
public:
    explicit RowRoutine(ComputeRow compute) : compute_(std::move(compute)) {}

    void run(const Work& work, Worker& worker) const override {
        worker.for_each(work.rows.size(), [&](int row) { compute_(work, row, work.output.row(row)); });
    }

private:
    ComputeRow compute_;
};

/// `compute(work, row, y)` writes one row of the result to y.
template <class ComputeRow>
std::unique_ptr<Routine> by_row(ComputeRow compute) {
    return std::make_unique<RowRoutine<ComputeRow>>(std::move(compute));
}

}  // namespace

void normalize(const Kernels& kernels, const op::Norm& norm, int width, const float* x, float* y) {
    const NormParameters parameters{.centre = norm.kind == op::Norm::Kind::Layer,
                                    .epsilon = norm.epsilon,
                                    .size = static_cast<int>(norm.gain->size()),
                                    .gain = norm.gain->data(),
                                    .bias = norm.bias ? norm.bias->data() : nullptr};
    for (int start = 0; start < width; start += parameters.size) kernels.normalize(parameters, x + start, y + start);
}

std::unique_ptr<Routine> make_routine(const op::Lookup& op, const Node& node, const Resources& resources) {
    const auto indices = op.by == op::Lookup::By::TokenId ? &RowSet::tokens : &RowSet::positions;
    if (const PackedMatrix* packed = resources.weights.find(op.table)) {
        return by_row([=](const Work& work, int row, float* y) { packed->read_row((work.rows.*indices)[row], y); });
    }
    // The table stays in its file, and only the rows that are used become resident.
    const auto width = static_cast<size_t>(node.width);
    return by_row([=, table = op.table](const Work& work, int row, float* y) {
        table->decode_row((work.rows.*indices)[row], {y, width});
    });
}

std::unique_ptr<Routine> make_routine(const op::Norm& op, const Node& node, const Resources& resources) {
    return by_row([op, width = node.width, &resources](const Work& work, int row, float* y) {
        normalize(resources.kernels, op, width, work.inputs[0].row(row), y);
    });
}

std::unique_ptr<Routine> make_routine(const op::Elementwise& op, const Node& node, const Resources& resources) {
    return by_row([op, width = node.width, &resources](const Work& work, int row, float* y) {
        std::copy_n(work.inputs[0].row(row), width, y);
        for (const Step& step : op.steps) {
            resources.kernels.apply(step.function, {y, 0}, work.inputs[step.operand].from(row, 0), 1, width);
        }
    });
}

std::unique_ptr<Routine> make_routine(const op::Angles& op, const Node& node, const Resources& /*resources*/) {
    return by_row([op, pairs = node.width / 2](const Work& work, int row, float* y) {
        for (int pair = 0; pair < pairs; ++pair) {
            // Rounded to F32, as it was when the model was trained.
            const float angle = static_cast<float>(work.rows.positions[row]) * (*op.frequencies)[pair];
            y[pair] = std::cos(angle) * op.magnitude;
            y[pairs + pair] = std::sin(angle) * op.magnitude;
        }
    });
}

std::unique_ptr<Routine> make_routine(const op::Rotate& op, const Node& node, const Resources& resources) {
    return by_row([op, width = node.width, &resources](const Work& work, int row, float* y) {
        const float* x = work.inputs[0].row(row);
        for (int head = 0; head < width; head += op.head_size) {
            resources.kernels.rotate(op.pairing, op.pairs, work.inputs[1].row(row), x + head, y + head);
            std::copy(x + head + 2 * op.pairs, x + head + op.head_size, y + head + 2 * op.pairs);
        }
    });
}

std::unique_ptr<Routine> make_routine(const op::KeepWanted& /*op*/, const Node& node, const Resources& /*resources*/) {
    return by_row([width = node.width](const Work& work, int row, float* y) {
        std::copy_n(work.inputs[0].row(work.batch.wanted_rows[row]), width, y);
    });
}

}  // namespace quern::cpu
