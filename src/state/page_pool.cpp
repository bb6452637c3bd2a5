#include "state/page_pool.h"

#include <algorithm>
#include <functional>

#include "base/error.h"

namespace quern {

PageId PagePool::take() {
    QUERN_ASSERT(available() > 0);
    if (returned_.empty()) return never_used_++;
    std::ranges::pop_heap(returned_, std::greater<>());
    const PageId page = returned_.back();
    returned_.pop_back();
    return page;
}

void PagePool::give_back(PageId page) {
    QUERN_ASSERT(page >= 0 && page < never_used_);
    returned_.push_back(page);
    std::ranges::push_heap(returned_, std::greater<>());
}

}  // namespace quern
