// op::Linear, in two phases: prepare each token's activations, then multiply them by bands of strips.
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
          sparse_input_(op.sparse_input()),
          columns_(columns_of(op.parts.front().weight)),
          most_rows_(resources.limits.of(node.rows)) {
        for (int column = 0; const op::Projection& projection : op.parts) {
            parts_.push_back(bind(projection, resources));
            for (int row = 0; row < parts_.back().matrix->rows; row += kBandRows)
                bands_.push_back({static_cast<int>(parts_.size()) - 1, row, column});
            column += parts_.back().matrix->rows;
        }
        if (op.partner) partner_ = bind(*op.partner, resources);
    }

    Scratch scratch() const override {
        return {shared_bytes_, std::max<size_t>(columns_, kBlockFloats + product_floats_)};
    }

    void run(const Work& work) const override {
        const int tokens = work.count();
        work.for_each(static_cast<int>(watchers_.size()),
                      [&](const Work& mine, int index) { show_inputs(mine, watchers_[index]); });
        work.for_each(tokens, [&](const Work& mine, int token) { prepare(mine, token); });

        const int length = block_length(tokens, activations(work, forms_.front()).near_bytes());
        const ProductTasks tasks(divide_up(tokens, length), static_cast<int>(bands_.size()), work.team.size());
        work.for_each(tasks.count(), [&](const Work& mine, int index) {
            const ProductTask task = tasks.at(index);
            const int first = task.block * length;
            compute(mine, bands_[task.band], task.rows, {first, std::min(length, tokens - first)});
        });
    }

private:
    /// Where the activations for one kernel lie in the shared scratch memory.
    struct Form {
        ProductKernels kernels;
        size_t offset;
    };
    struct Part {
        const PackedMatrix* matrix;
        Constant bias;
        Form form;
    };
    struct Band {
        int part;
        int first_row;
        int part_column;  // where its part's results start
    };

    Part bind(const op::Projection& projection, const Resources& resources) {
        const PackedMatrix* matrix = resources.weights.find(projection.weight);
        Form form{kernels_.product(matrix->type), shared_bytes_};
        const auto same =
            std::ranges::find_if(forms_, [&](const Form& other) { return other.kernels.prepares_as(form.kernels); });
        if (same != forms_.end()) {
            form.offset = same->offset;
        } else {
            forms_.push_back(form);
            shared_bytes_ += round_up(most_token_bytes(form.kernels, columns_) * most_rows_, 64);
        }
        if (InputWatcher watcher = resources.watcher_of(projection.weight)) watchers_.push_back(std::move(watcher));
        product_floats_ = std::max(product_floats_, scratch_floats(*matrix));
        return {matrix, projection.bias, form};
    }

    Activations activations(const Work& work, const Form& form) const {
        return {form.kernels.for_tokens(work.count()), columns_, work.count(), work.shared + form.offset};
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

    /// Writes the products with some rows, and their bias, to `result`.
    void project(const Work& work, const Part& part, Range rows, Range block, View result) const {
        const ConstView wanted =
            sparse_input_ ? work.inputs[*sparse_input_].from(block.first, rows.first) : ConstView{};
        multiply_block(*part.matrix, rows, activations(work, part.form), block, work.own + kBlockFloats, result,
                       wanted);
        if (part.bias)
            kernels_.apply(Function::Add, result, {part.bias->data() + rows.first, 0}, block.count, rows.count);
    }

    void compute(const Work& work, const Band& band, Range rows_in_band, Range block) const {
        const Part& part = parts_[band.part];
        const Range rows = rows_of_task(*part.matrix, band.first_row, rows_in_band);
        if (rows.count == 0) return;
        const int column = band.part_column + rows.first;
        const View result = work.output.from(block.first, column);
        const View partner{work.own, kBandRows};
        project(work, part, rows, block, result);
        if (partner_) project(work, *partner_, rows, block, partner);
        for (const Step& step : steps_) {
            ConstView operand = partner;
            if (step.constant) {
                operand = {step.constant->data() + column, 0};
            } else if (step.reads_value() && step.operand != Step::kPartner) {
                operand = work.inputs[step.operand].from(block.first, column);
            }
            kernels_.apply(step.function, result, operand, block.count, rows.count);
        }
    }

    const Kernels& kernels_;
    std::optional<op::Norm> norm_;
    std::vector<Step> steps_;
    std::optional<int> sparse_input_;
    int columns_;
    int most_rows_;
    std::vector<Form> forms_;
    size_t shared_bytes_ = 0;
    size_t product_floats_ = 0;
    std::vector<Part> parts_;
    std::optional<Part> partner_;
    std::vector<Band> bands_;
    std::vector<InputWatcher> watchers_;
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Linear& op, const Node& node, const Resources& resources) {
    return std::make_unique<LinearRoutine>(op, node, resources);
}

}  // namespace quern::cpu
