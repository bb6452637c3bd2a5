#include "backend/cpu/kv_pages.h"

#include "backend/cpu/kernels/kernels.h"
#include "base/checked.h"
#include "base/rounding.h"

namespace quern::cpu {

KvPages::KvPages(const std::vector<CacheSpec>& caches, const Capacity& capacity) : type_(capacity.kv_type) {
    QUERN_ASSERT(type_ == TensorType::F16 || type_ == TensorType::F32);
    constexpr std::string_view kWhat = "the size of the KV cache";
    for (const CacheSpec& cache : caches) {
        const size_t key_bytes = kPagePositions * row_bytes(type_, cache.head_size);
        const size_t value_bytes = kPagePositions * row_bytes(type_, round_up(cache.head_size, kStripRows));
        layouts_.push_back({page_bytes_, key_bytes, key_bytes + value_bytes});
        page_bytes_ = checked_add(page_bytes_, checked_mul(key_bytes + value_bytes, cache.heads, kWhat), kWhat);
    }
    memory_ = Mapping::of_zeros(checked_mul(page_bytes_, capacity.pages, kWhat));
}

}  // namespace quern::cpu
