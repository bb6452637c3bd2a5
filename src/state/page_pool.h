#pragma once

#include <vector>

namespace quern {

/// A page holds the cached rows of this many consecutive positions of one sequence, for every layer.
constexpr int kPagePositions = 64;

/// Pages are only numbers here. Each back end keeps the bytes, on its own device and in its own layout.
using PageId = int;

/// Hands out the lowest free page, so that memory is committed only as far as it has ever been needed.
class PagePool {
public:
    explicit PagePool(int capacity) : capacity_(capacity) {}

    int capacity() const { return capacity_; }
    int available() const { return capacity_ - never_used_ + static_cast<int>(returned_.size()); }

    PageId take();
    void give_back(PageId page);

private:
    int capacity_;
    PageId never_used_ = 0;         // this page and all above it
    std::vector<PageId> returned_;  // a min-heap
};

}  // namespace quern
