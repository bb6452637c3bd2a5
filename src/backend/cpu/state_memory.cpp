#include "backend/cpu/state_memory.h"

#include <cstring>

#include "backend/cpu/kernels/coded_page.h"
#include "base/checked.h"
#include "base/rounding.h"

namespace quern::cpu {

namespace {

constexpr std::string_view kWhat = "the size of the model's state";

/// Of one head's keys, or values, in a page.
size_t bytes_for(TensorType type, int features) {
    if (const int bits = KvType::code_bits(type); bits > 0) return CodedPage{features, bits}.bytes();
    QUERN_ASSERT(type == TensorType::F16 || type == TensorType::F32);
    return kPagePositions * row_bytes(type, features);
}

}  // namespace

size_t StateMemory::Pool::extend(size_t count, size_t bytes) {
    return std::exchange(page_bytes, checked_add(page_bytes, checked_mul(count, bytes, kWhat), kWhat));
}

void StateMemory::Pool::map(int pages) { memory = Mapping::of_zeros(checked_mul(page_bytes, pages, kWhat)); }

StateMemory::StateMemory(const Graph& graph, const Capacity& capacity)
    : kv_type_(capacity.kv_type), pools_(capacity.state.groups.size()) {
    for (const CacheSpec& spec : graph.caches) {
        const int group = capacity.state.group_of_cache[caches_.size()];
        const KvType type = kv_type_.of(spec);
        const size_t key_bytes = bytes_for(type.keys, spec.head_size);
        const size_t head_bytes = key_bytes + bytes_for(type.values, round_up(spec.head_size, kStripRows));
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
