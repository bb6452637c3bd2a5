#include "backend/cpu/state_memory.h"

#include <cstring>

#include "backend/cpu/kernels/kernels.h"
#include "base/checked.h"
#include "base/rounding.h"

namespace quern::cpu {

namespace {
constexpr std::string_view kWhat = "the size of the model's state";
}

size_t StateMemory::Pool::extend(size_t count, size_t bytes) {
    return std::exchange(page_bytes, checked_add(page_bytes, checked_mul(count, bytes, kWhat), kWhat));
}

void StateMemory::Pool::map(int pages) { memory = Mapping::of_zeros(checked_mul(page_bytes, pages, kWhat)); }

StateMemory::StateMemory(const Graph& graph, const Capacity& capacity)
    : kv_type_(capacity.kv_type.keys), pools_(capacity.state.groups.size()) {
    QUERN_ASSERT(kv_type_ == TensorType::F16 || kv_type_ == TensorType::F32);
    for (const CacheSpec& spec : graph.caches) {
        const int group = capacity.state.group_of_cache[caches_.size()];
        const size_t key_bytes = kPagePositions * row_bytes(kv_type_, spec.head_size);
        const size_t head_bytes =
            key_bytes + kPagePositions * row_bytes(kv_type_, round_up(spec.head_size, kStripRows));
        caches_.push_back({spec, group, pools_[group].extend(spec.heads, head_bytes), key_bytes, head_bytes});
    }
    for (size_t group = 0; group < pools_.size(); ++group) pools_[group].map(capacity.state.groups[group].pages);

    for (const SlotSpec& spec : graph.slots) {
        const size_t stride = round_up(spec.columns, kStripRows);
        slots_.push_back({spec, slot_pool_.extend(spec.heads, sizeof(float) * stride * spec.rows), stride});
    }
    slot_pool_.map(capacity.state.slots);
}

void StateMemory::copy(const PageCopy& copy) const {
    const Pool& pool = pools_[copy.group];
    std::memcpy(pool.page(copy.to), pool.page(copy.from), pool.page_bytes);
}

}  // namespace quern::cpu
