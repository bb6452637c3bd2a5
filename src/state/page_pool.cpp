#include "state/page_pool.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"

namespace quern {

PageId PagePool::take() {
    QUERN_ASSERT(available() > 0);
    if (returned_.empty()) {
        holders_.push_back(1);
        return static_cast<PageId>(holders_.size()) - 1;
    }
    std::ranges::pop_heap(returned_, std::greater<>());
    const PageId page = returned_.back();
    returned_.pop_back();
    newly_free_.erase(page);
    holders_[page] = 1;
    return page;
}

void PagePool::share(PageId page) {
    if (page != kNoPage) ++holders_[page];
}

void PagePool::give_back(PageId page) {
    if (page == kNoPage) return;
    QUERN_ASSERT(holders_[page] > 0);
    if (--holders_[page] > 0) return;
    returned_.push_back(page);
    std::ranges::push_heap(returned_, std::greater<>());
    newly_free_.insert(page);
}

std::vector<PageId> PagePool::take_newly_free() {
    const std::set<PageId> pages = std::exchange(newly_free_, {});
    return {pages.begin(), pages.end()};
}

PageTable::PageTable(const PageTable& other) : pool_(other.pool_), pages_(other.pages_) {
    for (const PageId page : pages_) pool_->share(page);
}

PageTable& PageTable::operator=(PageTable other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(pages_, other.pages_);
    return *this;
}

void PageTable::resize(int size) {
    while (this->size() < size) pages_.push_back(pool_->take());
    for (; this->size() > size; pages_.pop_back()) pool_->give_back(pages_.back());
}

void PageTable::release(int index) { pool_->give_back(std::exchange(pages_[index], kNoPage)); }

void PageTable::renew(int index) { pool_->give_back(std::exchange(pages_[index], pool_->take())); }

}  // namespace quern
