// op::HeadLinear. The matrices are small, so a task is one of them and a block of tokens, and shares nothing.
#include "backend/cpu/product.h"
#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

class HeadLinearRoutine : public Routine {
public:
    HeadLinearRoutine(const op::HeadLinear& op, const Resources& resources) {
        for (const op::Projection& projection : op.heads) {
            const PackedMatrix* matrix = resources.weights.find(projection.weight);
            heads_.push_back(
                {matrix, resources.kernels.product(matrix->type), resources.watcher_of(projection.weight)});
            token_bytes_ = std::max(token_bytes_, most_token_bytes(heads_.back().kernels, matrix->columns));
        }
    }

    Scratch scratch() const override { return {0, kBlockFloats + kLongestBlock * token_bytes_ / sizeof(float)}; }

    void run(const Work& work) const override {
        const auto heads = static_cast<int>(heads_.size());
        if (heads_.front().watcher) work.for_each(heads, [&](const Work& mine, int head) { show_inputs(mine, head); });
        const int length = block_length(work.count(), token_bytes_);
        const int blocks = divide_up(work.count(), length);
        work.for_each(heads * blocks, [&](const Work& mine, int task) {
            const int first = task % blocks * length;
            multiply(mine, task / blocks, {first, std::min(length, work.count() - first)});
        });
    }

private:
    struct Head {
        const PackedMatrix* matrix;
        ProductKernels kernels;
        InputWatcher watcher;
    };

    std::span<const float> input_of(const Work& work, int head, int token) const {
        const size_t columns = heads_[head].matrix->columns;
        return {work.inputs[0].row(token) + head * columns, columns};
    }

    void show_inputs(const Work& work, int head) const {
        for (int token = 0; token < work.count(); ++token) heads_[head].watcher(input_of(work, head, token));
    }

    void multiply(const Work& work, int head, Range block) const {
        const PackedMatrix& matrix = *heads_[head].matrix;
        const Activations x{heads_[head].kernels.for_tokens(block.count), matrix.columns, block.count,
                            reinterpret_cast<std::byte*>(work.own + kBlockFloats)};
        for (int token = 0; token < block.count; ++token)
            x.prepare(token, input_of(work, head, block.first + token).data());
        for (int row = 0; row < matrix.rows; row += kBandRows) {
            multiply_block(matrix, rows_of_task(matrix, row, {0, kBandRows}), x, {0, block.count}, work.own,
                           work.output.from(block.first, head * matrix.rows + row));
        }
    }

    std::vector<Head> heads_;
    size_t token_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::HeadLinear& op, const Node& /*node*/, const Resources& resources) {
    return std::make_unique<HeadLinearRoutine>(op, resources);
}

}  // namespace quern::cpu
