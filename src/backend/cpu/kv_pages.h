#pragma once

#include <vector>

#include "backend/backend.h"
#include "base/mapping.h"

namespace quern::cpu {

/// The bytes of every page. A page is contiguous across layers, so memory is committed a page at a time. Within it,
/// each cached head has its keys and then its values, as the strips that `SpanAttention` describes.
class KvPages {
public:
    KvPages(const std::vector<CacheSpec>& caches, const Capacity& capacity);

    TensorType type() const { return type_; }
    std::byte* keys(int cache, int head, PageId page) const {
        return memory_.data() + page * page_bytes_ + layouts_[cache].offset + head * layouts_[cache].head_bytes;
    }
    std::byte* values(int cache, int head, PageId page) const {
        return keys(cache, head, page) + layouts_[cache].key_bytes;
    }

private:
    struct Layout {
        size_t offset;
        size_t key_bytes;
        size_t head_bytes;
    };

    TensorType type_;
    std::vector<Layout> layouts_;
    size_t page_bytes_ = 0;
    Mapping memory_;
};

}  // namespace quern::cpu
