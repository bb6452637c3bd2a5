#include "backend/cpu/row_functions.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/route.h"
#include "base/error.h"

namespace quern::cpu {

namespace {

/// Reading a row also maps its neighbours, so a large table would soon be resident if they were not given back.
void read_from_file(const Tensor& table, int row, std::span<float> values) {
    constexpr size_t kLargeTable = size_t{64} << 20;
    try {
        table.decode_row(row, values);
    } catch (const Error&) {
        // A made row can prove damaged. That shows in its own sequence's logits, and spares the rest of the step.
        std::ranges::fill(values, NAN);
    }
    if (table.rows() * table.row_size() >= kLargeTable) table.release_rows(row, 1);
}

class RowFunctionMaker {
public:
    RowFunctionMaker(const Graph& graph, const Node& node, const Resources& resources)
        : resources_(resources), kernels_(&resources.kernels), width_(node.width), rows_(node.rows) {
        for (const NodeId input : node.inputs) input_widths_.push_back(graph.nodes[input].width);
    }

    RowFunction operator()(const auto& /*op*/) const { return {}; }

    RowFunction operator()(const op::Supplied& /*op*/) const {
        return [width = width_](const Work& work, int row, float* y) {
            const float* supplied = work.rows[row].supplied;
            std::copy_n(supplied != nullptr ? supplied : work.inputs[0].row(row), width, y);
        };
    }

    RowFunction operator()(const op::Strength& op) const {
        return [op, width = width_](const Work& work, int row, float* y) {
            std::fill_n(y, width, work.batch.strength(op, work.rows[row]));
        };
    }

    RowFunction operator()(const op::Lookup& op) const {
        // A table that nothing multiplies by stays in its file.
        const PackedMatrix* packed = resources_.weights.find(op.table);
        return [packed, table = packed != nullptr ? nullptr : op.table, by = op.by, label = op.label,
                rows = rows_of(op.table), width = static_cast<size_t>(width_)](const Work& work, int row, float* y) {
            const int index = work.batch.table_row(by, label, rows, work.rows[row]);
            if (index < 0) {
                std::fill_n(y, width, 0.0F);
            } else if (packed != nullptr) {
                packed->read_row(index, y);
            } else {
                read_from_file(*table, index, {y, width});
            }
        };
    }

    RowFunction operator()(const op::Norm& op) const {
        return [op, width = width_, kernels = kernels_](const Work& work, int row, float* y) {
            normalize(*kernels, op, width, work.inputs[0].row(row), y);
        };
    }

    RowFunction operator()(const op::Elementwise& op) const {
        return [op, width = width_, kernels = kernels_](const Work& work, int row, float* y) {
            std::copy_n(work.inputs[0].row(row), width, y);
            for (const Step& step : op.steps) {
                const float* operand = step.constant ? step.constant->data() : work.inputs[step.operand].row(row);
                kernels->apply(step.function, {y, 0}, {operand, 0}, 1, width);
            }
        };
    }

    RowFunction operator()(const op::Sum& op) const {
        return [size = op.size, width = width_, kernels = kernels_](const Work& work, int row, float* y) {
            for (int start = 0; start < width; start += size)
                kernels->spread_sum(work.inputs[0].row(row) + start, size, y + start);
        };
    }

    RowFunction operator()(const op::Mix& op) const {
        return [size = op.size, inputs = input_widths_[1] / op.size, width = width_, kernels = kernels_](
                   const Work& work, int row, float* y) {
            const float* coefficient = work.inputs[0].row(row);
            std::fill_n(y, width, 0.0F);
            for (int start = 0; start < width; start += size) {
                for (int input = 0; input < inputs; ++input)
                    kernels->add_scaled(*coefficient++, work.inputs[1].row(row) + input * size, size, y + start);
            }
        };
    }

    RowFunction operator()(const op::Angles& op) const {
        return [op, pairs = width_ / 2](const Work& work, int row, float* y) {
            for (int pair = 0; pair < pairs; ++pair) {
                // Rounded to F32, as it was when the model was trained.
                const float angle = static_cast<float>(work.rows[row].position) * (*op.frequencies)[pair];
                y[pair] = std::cos(angle) * op.magnitude;
                y[pairs + pair] = std::sin(angle) * op.magnitude;
            }
        };
    }

    RowFunction operator()(const op::Sharpness& op) const {
        return [op](const Work& work, int row, float* y) {
            const int periods = (work.rows[row].position + op.offset) / op.period;
            *y = 1 + op.growth * std::log1p(static_cast<float>(periods));
        };
    }

    RowFunction operator()(const op::Rotate& op) const {
        return [op, width = width_, kernels = kernels_](const Work& work, int row, float* y) {
            const float* x = work.inputs[0].row(row);
            for (int head = 0; head < width; head += op.head_size) {
                kernels->rotate(op.pairing, op.pairs, work.inputs[1].row(row), x + head, y + head);
                std::copy(x + head + 2 * op.pairs, x + head + op.head_size, y + head + 2 * op.pairs);
            }
        };
    }

    RowFunction operator()(const op::Route& op) const {
        return [op, width = width_](const Work& work, int row, float* y) {
            route(op, {work.inputs[0].row(row), static_cast<size_t>(width)}, y);
        };
    }

    RowFunction operator()(const op::Pick& op) const {
        return [op](const Work& work, int row, float* y) {
            for (const float start : *op.starts) {
                const float* x = work.inputs[0].row(row) + static_cast<int>(start);
                y = op.repeats ? std::fill_n(y, op.size, *x) : std::copy_n(x, op.size, y);
            }
        };
    }

    RowFunction operator()(const op::Join& op) const {
        const int turns = op.size > 0 ? input_widths_[0] / op.size : 1;
        return [turns, widths = input_widths_](const Work& work, int row, float* y) {
            for (int turn = 0; turn < turns; ++turn) {
                for (size_t input = 0; input < widths.size(); ++input) {
                    const int size = widths[input] / turns;
                    y = std::copy_n(work.inputs[input].row(row) + turn * size, size, y);
                }
            }
        };
    }

    RowFunction operator()(const op::KeepWanted& /*op*/) const { return keep_from({rows_.of, false}); }
    RowFunction operator()(const op::KeepSighted& /*op*/) const { return keep_from({Rows::Of::Tokens, rows_.wanted}); }

    RowFunction operator()(const op::MergeSighted& /*op*/) const {
        return
            [from = Rows{Rows::Of::SightedTokens, rows_.wanted}, width = width_](const Work& work, int row, float* y) {
                const int sighted = find_row(work.batch.rows(from), work.rows[row]);
                std::copy_n(sighted >= 0 ? work.inputs[1].row(sighted) : work.inputs[0].row(row), width, y);
            };
    }

    RowFunction operator()(const op::Send& op) const {
        return [to = resources_.channels[op.channel], width = input_widths_[0]](const Work& work, int row, float*) {
            std::copy_n(work.inputs[0].row(row), width, to.row(row));
        };
    }

    RowFunction operator()(const op::Receive& op) const {
        return [from = resources_.channels[op.channel], width = width_](const Work& /*work*/, int row, float* y) {
            std::copy_n(from.row(row), width, y);
        };
    }

private:
    RowFunction keep_from(Rows from) const {
        return [from, width = width_](const Work& work, int row, float* y) {
            std::copy_n(work.inputs[0].row(find_row(work.batch.rows(from), work.rows[row])), width, y);
        };
    }

    const Resources& resources_;
    const Kernels* kernels_;
    int width_;
    Rows rows_;
    std::vector<int> input_widths_;
};

}  // namespace

RowFunction make_row_function(const Graph& graph, const Node& node, const Resources& resources) {
    return std::visit(RowFunctionMaker(graph, node, resources), node.op);
}

void normalize(const Kernels& kernels, const op::Norm& norm, int width, const float* x, float* y) {
    const NormParameters parameters{.centre = norm.kind == op::Norm::Kind::Layer,
                                    .epsilon = norm.epsilon,
                                    .size = norm.size,
                                    .gain = norm.gain ? norm.gain->data() : nullptr,
                                    .bias = norm.bias ? norm.bias->data() : nullptr};
    for (int start = 0; start < width; start += parameters.size) kernels.normalize(parameters, x + start, y + start);
}

}  // namespace quern::cpu
