#include "checkpoint/transcript.h"

#include <utility>

#include "checkpoint/made_rows.h"
#include "checkpoint/name.h"

namespace quern {

Tensor GgufChange::applied_to(Tensor tensor) const {
    if (const Shape shape = tensor.shape; !row_order.empty()) {
        const Tensor rows = shape.size() == 1 ? reshaped(tensor, {shape[0], 1}) : tensor;
        tensor = reshaped(reordered(rows, row_order), shape);
    }
    if (!column_order.empty()) tensor = with_columns(tensor, column_order);
    return factor == 1 ? tensor : scaled(tensor, factor);
}

GgufChange GgufChange::inverse() const {
    GgufChange back{row_order, 1 / factor, column_order};
    for (int row = 0; row < std::ssize(row_order); ++row) back.row_order[row_order[row]] = row;
    for (int column = 0; column < std::ssize(column_order); ++column) back.column_order[column_order[column]] = column;
    return back;
}

std::vector<std::string> Binding::folder_names() const {
    std::vector<std::string> names(1);
    for (const std::string& component : folder_path) {
        for (const std::string& start : std::exchange(names, {})) {
            for (const std::string& next : Name("", component).spellings(Checkpoint::Format::Safetensors))
                names.push_back(std::string(start).append(start.empty() || next.empty() ? "" : ".").append(next));
        }
    }
    return names;
}

GgufChange Transcript::change_of(const Binding& binding) const {
    // Starts are whole components, and none is within another.
    const auto after = changes.upper_bound(binding.gguf_name);
    if (after == changes.begin()) return {};
    const auto& [start, change] = *std::prev(after);
    return binding.gguf_name.starts_with(start) ? change : GgufChange{};
}

}  // namespace quern
