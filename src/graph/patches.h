#pragma once

#include <memory>
#include <vector>

namespace quern {

/// One image as a vision tower reads it, or a text as the encoder before a decoder does. Its content is also the key
/// under which the tower's result is kept.
struct Patches {
    /// Each token is a row, with its id as its one label.
    static Patches of_text(std::vector<int> tokens) {
        const auto rows = static_cast<int>(tokens.size());
        return {rows, rows, {}, {std::move(tokens)}};
    }

    int rows = 0;
    int real_rows = 0;                     ///< These come first. The rest are padding.
    std::vector<float> values;             ///< [rows, width], for op::Supplied.
    std::vector<std::vector<int>> labels;  ///< [label, rows], for op::Lookup.

    size_t bytes() const { return sizeof(float) * values.size() + sizeof(int) * labels.size() * rows; }
    bool operator==(const Patches&) const = default;
};

using SharedPatches = std::shared_ptr<const Patches>;

inline bool same_content(const SharedPatches& a, const SharedPatches& b) { return a == b || *a == *b; }

}  // namespace quern
