#include "adapters/lora.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "checkpoint/made_rows.h"

namespace quern {

namespace {

/// As near as rounding or quantizing could leave each row.
bool is_copy_of(const Tensor& own, const Tensor& copy) {
    if (own.rows() != copy.rows() || own.columns() != copy.columns()) return false;
    const double tolerance = is_quantized(own.type) ? 0.5 : 0.01;
    constexpr double kNegligible = 1e-6;  // rows that were never trained can be too small for F16
    std::vector<float> a(own.columns());
    std::vector<float> b(own.columns());
    for (int64_t row = 0; row < own.rows(); ++row) {
        own.decode_row(row, a);
        copy.decode_row(row, b);
        double excess = 0;
        for (size_t i = 0; i < a.size(); ++i)
            excess += std::pow(a[i] - b[i], 2) - std::pow(tolerance * b[i], 2) - kNegligible * kNegligible;
        if (!(excess <= 0)) return false;
    }
    copy.release_rows(0, copy.rows());
    return true;
}

class Fitter {
public:
    Fitter(const LoraFile& file, const Model& model)
        : file_(file), transcript_(model.transcript), uses_(matrix_uses(model.graph)) {
        if (model.graph.predictor) predictor_uses_ = matrix_uses(*model.graph.predictor);
        for (const Binding& binding : transcript_.bindings) {
            for (const std::string& name : names_of(binding)) index(name, binding);
        }
    }

    void fit(const std::string& name, const LoraFile::Pair& pair, Adapter& adapter) const {
        const auto found = targets_.find(name);
        if (found == targets_.end()) {
            if (!is_ignored(name)) refuse(pair, "has no counterpart in this one");
            return;
        }
        if (pair.down->shape.size() > 3)
            fail("{} adapts a convolution in {}, which is not supported; merge the adapter into its model",
                 file_.origin, quote(pair.down->name));
        const auto& [binding, matrices] = found->second;
        const int64_t count = std::ssize(matrices);
        const LowRankUpdate whole = in_models_terms(pair, *binding);
        for (int64_t i = 0; i < count; ++i) {
            const MatrixUse use = MatrixUse::of(matrices[i], pair.is_lookup);
            if (!uses_.contains(use) && predictor_uses_.contains(use)) return;  // which changes no result
            if (!uses_.contains(use)) refuse(pair, "adapts a tensor that is not used in that way here");
            check_shapes(pair, count, uses_.at(use));
            const auto part_of = [&](const Tensor& stack) {
                return some_rows(stack, i * stack.rows() / count, stack.rows() / count);
            };
            if (!adapter.updates.try_emplace(use, LowRankUpdate{part_of(whole.down), part_of(whole.up), pair.scale})
                     .second)
                refuse(pair, "adapts a tensor that another already has");
        }
    }

    /// A whole tensor cannot be applied at a strength, so it must be the one that the model has.
    void check_copy(const std::string& name, const Tensor& copy) const {
        const auto found = targets_.find(name);
        if (found != targets_.end() ? is_copy_of(found->second.matrices.front(), copy) : is_ignored(name)) return;
        fail(
            "{} holds all of {}, and not as this model has it, which is not supported; merge the adapter into its "
            "model",
            file_.origin, quote(copy.name));
    }

private:
    /// The model's matrices that a name in the adapter stands for.
    struct Target {
        const Binding* binding;
        std::vector<Tensor> matrices;
    };

    bool is_gguf() const { return file_.format == Checkpoint::Format::Gguf; }

    std::vector<std::string> names_of(const Binding& binding) const {
        return is_gguf() ? std::vector{binding.gguf_name} : binding.folder_names();
    }

    void index(const std::string& name, const Binding& binding) {
        const size_t mark = name.find('#');
        if (mark == std::string::npos) {
            targets_.try_emplace(name, Target{&binding, binding.parts});
            return;
        }
        for (size_t i = 0; i < binding.parts.size(); ++i)
            targets_.try_emplace(std::string(name).replace(mark, 1, std::to_string(i)),
                                 Target{&binding, {binding.parts[i]}});
    }

    /// Whether it is in a part of the model that plays no role in its results.
    bool is_ignored(const std::string& name) const {
        return std::ranges::any_of(transcript_.ignored, [&](const Binding& part) {
            return std::ranges::any_of(names_of(part), [&](const std::string& start) {
                return name == start || name.starts_with(start + ".");
            });
        });
    }

    void check_shapes(const LoraFile::Pair& pair, int64_t count, const Shape& matrix) const {
        const int64_t rank = pair.up->columns();
        const Shape down = pair.is_lookup ? Shape{matrix[0], rank} : Shape{rank, matrix[1]};
        const int64_t outputs = matrix[pair.is_lookup ? 1 : 0];
        if (rank == 0 || pair.down->rows() != count * down[0] || pair.down->columns() != down[1] ||
            pair.up->rows() != count * outputs) {
            refuse(pair,
                   fmt::format("and its other half have shapes [{}] and [{}], which do not fit {} of [{}]",
                               fmt::join(pair.down->shape, ", "), fmt::join(pair.up->shape, ", "),
                               count == 1 ? "a matrix" : fmt::format("{} matrices", count), fmt::join(matrix, ", ")));
        }
    }

    /// What the formats do to a matrix's rows, they do to the pair's `up`, and what to its columns, to its `down`.
    LowRankUpdate in_models_terms(const LoraFile::Pair& pair, const Binding& binding) const {
        LowRankUpdate update{*pair.down, *pair.up, pair.scale};
        if (file_.format == transcript_.format) return update;
        GgufChange change = is_gguf() ? transcript_.change_of(binding).inverse() : transcript_.change_of(binding);
        if (binding.is_stack && !change.row_order.empty())
            refuse(pair, "fits only a model in the adapter's own format");
        // A half that an order does not fit is left, to be refused for its shape.
        const std::vector<int> columns = std::exchange(change.column_order, {});
        if (!columns.empty() && std::ssize(columns) == update.down.columns())
            update.down = with_columns(update.down, columns);
        if (change.row_order.empty() || std::ssize(change.row_order) == update.up.rows())
            update.up = change.applied_to(update.up);
        return update;
    }

    [[noreturn]] void refuse(const LoraFile::Pair& pair, const std::string& problem) const {
        fail("{} is for another model: its tensor {} {}; use the model that the adapter was trained on", file_.origin,
             quote(pair.down->name), problem);
    }

    const LoraFile& file_;
    const Transcript& transcript_;
    std::map<MatrixUse, Shape> uses_;
    std::map<MatrixUse, Shape> predictor_uses_;
    std::map<std::string, Target> targets_;
};

/// One such value would spoil even the sequences that have the adapter at a strength of zero.
void require_finite(const LoraFile& file, const Tensor& tensor, float scale) {
    if (!std::ranges::all_of(tensor.decode_all(), [&](float value) { return std::isfinite(value * scale); }))
        fail("{}: tensor {} holds NaN or infinity; train or fetch the adapter again", file.origin, quote(tensor.name));
}

}  // namespace

Adapter fit_lora(const LoraFile& file, const Model& model) {
    const Fitter fitter(file, model);
    Adapter adapter;
    for (const auto& [name, pair] : file.pairs) {
        fitter.fit(name, pair, adapter);
        for (const Tensor& half : {*pair.down, *pair.up}) require_finite(file, half, pair.scale);
    }
    for (const auto& [name, copy] : file.copies) fitter.check_copy(name, copy);
    if (!file.architecture.empty() && file.architecture != model.transcript.architecture) {
        fail("{} is for {} models, not {}; use the model that the adapter was trained on", file.origin,
             quote(file.architecture), quote(model.transcript.architecture));
    }
    if (adapter.updates.empty()) fail("{} adapts nothing that this model computes; name another adapter", file.origin);
    return adapter;
}

}  // namespace quern
