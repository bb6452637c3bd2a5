#pragma once

#include <algorithm>
#include <set>
#include <span>
#include <vector>

namespace quern {

/// A page of a cache holds the rows of this many consecutive positions.
constexpr int kPagePositions = 64;

/// Pages are only numbers here. Each back end keeps the bytes, on its own device and in its own layout.
using PageId = int;
constexpr PageId kNoPage = -1;

/// A page of some group, or a slot.
struct PageRef {
    static constexpr int kSlots = -1;

    int group = 0;
    PageId page = kNoPage;
};

/// Counts each page's holders. It hands out the lowest free page, so that memory is committed only as far as it has
/// ever been needed.
class PagePool {
public:
    explicit PagePool(int capacity) : capacity_(capacity) {}

    int in_use() const { return static_cast<int>(holders_.size() - returned_.size()); }
    int available() const { return capacity_ - in_use(); }
    /// By page, for those that were ever taken.
    std::span<const int> holders() const { return holders_; }
    bool is_shared(PageId page) const { return holders_[page] > 1; }

    PageId take();
    /// These two pass over kNoPage.
    void share(PageId page);
    void give_back(PageId page);
    /// The pages that have become free since the last call, and still are.
    std::vector<PageId> take_newly_free();

private:
    int capacity_;
    std::vector<int> holders_;      // for each page that was ever taken
    std::vector<PageId> returned_;  // a min-heap
    std::set<PageId> newly_free_;
};

/// Holds a list of pages. A copy shares them.
class PageTable {
public:
    explicit PageTable(PagePool& pool) : pool_(&pool) {}
    PageTable(const PageTable& other);
    PageTable(PageTable&&) noexcept = default;  // leaves the other's vector empty
    PageTable& operator=(PageTable other) noexcept;
    ~PageTable() { resize(0); }

    PagePool& pool() const { return *pool_; }
    int size() const { return static_cast<int>(pages_.size()); }
    std::span<const PageId> pages() const { return pages_; }
    bool is_shared(int index) const { return pages_[index] != kNoPage && pool_->is_shared(pages_[index]); }

    /// Takes pages, which the pool must have, or gives back the last ones.
    void resize(int size);
    /// Adds entries that hold no page, up to `size`.
    void skip_to(int size) { pages_.resize(std::max(size, this->size()), kNoPage); }
    /// Gives a page back, and leaves kNoPage in its place.
    void release(int index);
    /// Exchanges a page for a new one.
    void renew(int index);

private:
    PagePool* pool_;
    std::vector<PageId> pages_;
};

}  // namespace quern
