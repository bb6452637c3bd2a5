// op::Linear, in two phases: prepare each token's activations, then multiply them by groups of strips.
#include <algorithm>
#include <cstring>

#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

/// A task multiplies this many strips by one block of tokens.
constexpr int kTaskStrips = 4;
constexpr int kTaskColumns = kTaskStrips * kStripRows;

/// A block of tokens should stay in L2 while the weights stream past it, yet be long enough to repay their unpacking.
constexpr size_t kBlockBytes = size_t{256} << 10;
constexpr int kShortestBlock = 60;
constexpr int kLongestBlock = 132;
constexpr int kWholeTiles = 12;  // a multiple of every kernel's tile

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
            for (int strip = 0; strip < parts_.back().matrix->strips(); strip += kTaskStrips) {
                groups_.push_back({static_cast<int>(parts_.size()) - 1, strip, column + strip * kStripRows});
            }
            column += parts_.back().matrix->rows;
        }
        if (op.partner) partner_ = bind(*op.partner, resources);
    }

    Scratch scratch() const override {
        return {shared_bytes_, std::max<size_t>(columns_, kLongestBlock * (kStripRows + kTaskColumns))};
    }

    void run(const Work& work, Worker& worker) const override {
        const int tokens = work.rows.size();
        worker.for_each(tokens, [&](int token) { prepare(work, token); });

        const int block = block_length(tokens);
        const int groups = static_cast<int>(groups_.size());
        worker.for_each(divide_up(tokens, block) * groups, [&](int task) {
            const int first = task / groups * block;
            compute(work, groups_[task % groups], first, std::min(block, tokens - first));
        });
    }

private:
    /// The activations in one kernel's form, as [panel][token] in the shared scratch memory.
    struct Form {
        ProductKernel kernel;
        size_t offset;
    };
    struct Part {
        const PackedMatrix* matrix;
        Constant bias;
        Form form;
    };
    /// Up to kTaskStrips strips of one part.
    struct Group {
        int part;
        int first_strip;
        int output_column;
    };

    size_t token_bytes(const ProductKernel& kernel) const {
        return divide_up(columns_, kPanelColumns) * kernel.panel_bytes;
    }

    Part bind(const op::Projection& projection, const Resources& resources) {
        const PackedMatrix* matrix = resources.weights.find(projection.weight);
        Form form{kernels_.product(matrix->type), shared_bytes_};
        const auto same = std::ranges::find_if(
            forms_, [&](const Form& other) { return other.kernel.prepare == form.kernel.prepare; });
        if (same != forms_.end()) {
            form.offset = same->offset;
        } else {
            forms_.push_back(form);
            shared_bytes_ += round_up(token_bytes(form.kernel) * most_rows_, 64);
        }
        return {matrix, projection.bias, form};
    }

    int block_length(int tokens) const {
        const auto fitting = static_cast<int>(kBlockBytes / token_bytes(forms_.front().kernel));
        const int longest = std::clamp(fitting / kWholeTiles * kWholeTiles, kShortestBlock, kLongestBlock);
        return round_up(divide_up(tokens, divide_up(tokens, longest)), kWholeTiles);
    }

    void prepare(const Work& work, int token) const {
        const float* x = work.inputs[0].row(token);
        if (norm_) {
            normalize(kernels_, *norm_, columns_, x, work.own);
            x = work.own;
        }
        for (const auto& [kernel, offset] : forms_) {
            kernel.prepare(x, columns_, work.shared + offset + token * kernel.panel_bytes,
                           work.rows.size() * kernel.panel_bytes);
        }
    }

    /// Writes a group's products, with their bias, to `result`. Returns how many columns that is.
    int project(const Work& work, const Part& part, int first_strip, int first_token, int tokens, View result) const {
        const ProductKernel& kernel = part.form.kernel;
        const int first_row = first_strip * kStripRows;
        const int rows = std::min(kTaskColumns, part.matrix->rows - first_row);
        for (int row = 0; row < rows; row += kStripRows) {
            kernel.multiply({.strip = part.matrix->strip(first_strip + row / kStripRows),
                             .columns = columns_,
                             .activations = work.shared + part.form.offset + first_token * kernel.panel_bytes,
                             .panel_stride = work.rows.size() * kernel.panel_bytes,
                             .tokens = tokens,
                             .sums = work.own});
            for (int token = 0; token < tokens; ++token) {
                const float* sums = work.own + token * kStripRows;
                // The constant length lets the usual case compile to plain moves.
                rows - row >= kStripRows ? std::memcpy(result.row(token) + row, sums, sizeof(float) * kStripRows)
                                         : std::memcpy(result.row(token) + row, sums, sizeof(float) * (rows - row));
            }
        }
        if (part.bias) kernels_.apply(Function::Add, result, {part.bias->data() + first_row, 0}, tokens, rows);
        return rows;
    }

    void compute(const Work& work, const Group& group, int first_token, int tokens) const {
        const View result = work.output.from(first_token, group.output_column);
        const View partner{work.own + kLongestBlock * kStripRows, kTaskColumns};
        const int columns = project(work, parts_[group.part], group.first_strip, first_token, tokens, result);
        if (partner_) project(work, *partner_, group.first_strip, first_token, tokens, partner);
        for (const Step& step : steps_) {
            ConstView operand = partner;
            if (takes_operand(step.function) && step.operand != Step::kPartner) {
                operand = work.inputs[step.operand].from(first_token, group.output_column);
            }
            kernels_.apply(step.function, result, operand, tokens, columns);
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
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Linear& op, const Node& node, const Resources& resources) {
    return std::make_unique<LinearRoutine>(op, node, resources);
}

}  // namespace quern::cpu
