// op::Linear, in two phases: prepare each token's activations, then multiply them by groups of strips.
#include <algorithm>

#include "backend/cpu/product.h"
#include "backend/cpu/row_functions.h"

namespace quern::cpu {

namespace {

class LinearRoutine : public Routine {
public:
    LinearRoutine(const op::Linear& op, const Node& node, const Resources& resources)
        : kernels_(resources.kernels),
          norm_(op.norm),
          steps_(op.steps),
          columns_(columns_of(op.parts.front().weight)),
          most_rows_(resources.limits.of(node.rows)) {
        for (int column = 0; const op::Projection& projection : op.parts) {
            parts_.push_back(bind(projection, resources));
            for (int row = 0; row < parts_.back().matrix->rows; row += kTaskColumns)
                groups_.push_back({static_cast<int>(parts_.size()) - 1, row, column + row});
            column += parts_.back().matrix->rows;
        }
        if (op.partner) partner_ = bind(*op.partner, resources);
    }

    Scratch scratch() const override {
        return {shared_bytes_, std::max<size_t>(columns_, kBlockScratch + kBlockResult)};
    }

    void run(const Work& work, Worker& worker) const override {
        const int tokens = work.count();
        if (!watchers_.empty())
            worker.for_each(static_cast<int>(watchers_.size()),
                            [&](int index) { show_inputs(work, watchers_[index]); });
        worker.for_each(tokens, [&](int token) { prepare(work, token); });

        const int length = block_length(tokens, token_bytes(forms_.front().kernel, columns_));
        const int groups = static_cast<int>(groups_.size());
        worker.for_each(divide_up(tokens, length) * groups, [&](int task) {
            const int first = task / groups * length;
            compute(work, groups_[task % groups], {first, std::min(length, tokens - first)});
        });
    }

private:
    /// Where the activations for one kernel lie in the shared scratch memory.
    struct Form {
        ProductKernel kernel;
        size_t offset;
    };
    struct Part {
        const PackedMatrix* matrix;
        Constant bias;
        Form form;
    };
    /// A task's rows of one part.
    struct Group {
        int part;
        int first_row;
        int output_column;
    };

    Part bind(const op::Projection& projection, const Resources& resources) {
        const PackedMatrix* matrix = resources.weights.find(projection.weight);
        Form form{kernels_.product(matrix->type), shared_bytes_};
        const auto same = std::ranges::find_if(
            forms_, [&](const Form& other) { return other.kernel.prepare == form.kernel.prepare; });
        if (same != forms_.end()) {
            form.offset = same->offset;
        } else {
            forms_.push_back(form);
            shared_bytes_ += round_up(token_bytes(form.kernel, columns_) * most_rows_, 64);
        }
        if (InputWatcher watcher = resources.watcher_of(projection.weight)) watchers_.push_back(std::move(watcher));
        return {matrix, projection.bias, form};
    }

    Activations activations(const Work& work, const Form& form) const {
        return {form.kernel, columns_, work.count(), work.shared + form.offset};
    }

    /// After the norm, if there is one. It lasts until the worker's scratch memory is used again.
    const float* input_of(const Work& work, int token) const {
        if (!norm_) return work.inputs[0].row(token);
        normalize(kernels_, *norm_, columns_, work.inputs[0].row(token), work.own);
        return work.own;
    }

    void show_inputs(const Work& work, const InputWatcher& watcher) const {
        for (int token = 0; token < work.count(); ++token)
            watcher({input_of(work, token), static_cast<size_t>(columns_)});
    }

    void prepare(const Work& work, int token) const {
        const float* x = input_of(work, token);
        for (const Form& form : forms_) activations(work, form).prepare(token, x);
    }

    /// Writes a group's products, with their bias, to `result`. Returns how many columns that is.
    int project(const Work& work, const Part& part, int first_row, Block block, View result) const {
        const int rows = multiply_block(*part.matrix, first_row, activations(work, part.form), block, work.own, result);
        if (part.bias) kernels_.apply(Function::Add, result, {part.bias->data() + first_row, 0}, block.count, rows);
        return rows;
    }

    void compute(const Work& work, const Group& group, Block block) const {
        const View result = work.output.from(block.first, group.output_column);
        const View partner{work.own + kBlockScratch, kTaskColumns};
        const int columns = project(work, parts_[group.part], group.first_row, block, result);
        if (partner_) project(work, *partner_, group.first_row, block, partner);
        for (const Step& step : steps_) {
            ConstView operand = partner;
            if (step.constant) {
                operand = {step.constant->data() + group.output_column, 0};
            } else if (step.reads_value() && step.operand != Step::kPartner) {
                operand = work.inputs[step.operand].from(block.first, group.output_column);
            }
            kernels_.apply(step.function, result, operand, block.count, columns);
        }
    }

    const Kernels& kernels_;
    std::optional<op::Norm> norm_;
    std::vector<Step> steps_;
    int columns_;
    int most_rows_;
    std::vector<Form> forms_;
    size_t shared_bytes_ = 0;
    std::vector<Part> parts_;
    std::optional<Part> partner_;
    std::vector<Group> groups_;
    std::vector<InputWatcher> watchers_;
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Linear& op, const Node& node, const Resources& resources) {
    return std::make_unique<LinearRoutine>(op, node, resources);
}

}  // namespace quern::cpu
