#pragma once

#include <memory>
#include <vector>

namespace quern {

/// One image as a vision tower reads it. Its content is also the key under which the tower's result is kept.
struct Patches {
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
