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

StateMemory::StateMemory(const Graph& graph, const StateLayout& layout, KvType kv_type)
    : kv_type_(kv_type), pools_(layout.groups.size()) {
    for (const CacheSpec& spec : graph.caches) {
        const int group = layout.group_of_cache[caches_.size()];
        const KvType type = kv_type_.of(spec);
        const size_t key_bytes = spec.latent > 0 ? kPagePositions * LatentKey{type.keys, spec.head_size}.bytes()
                                                 : bytes_for(type.keys, spec.head_size);
        const size_t head_bytes =
            key_bytes + (spec.latent > 0 ? 0 : bytes_for(type.values, round_up(spec.head_size, kStripRows)));
        caches_.push_back({spec, group, pools_[group].extend(spec.heads, head_bytes), key_bytes, head_bytes,
                           size_t{kPagePositions} * layout.groups[group].pages_in_sight});
    }
    for (const SlotSpec& spec : graph.slots) {
        const size_t stride = round_up(spec.columns, kStripRows);
        slots_.push_back({spec, slot_pool_.extend(spec.heads, sizeof(float) * stride * spec.rows), stride});
    }
}

StateMemory::StateMemory(const Graph& graph, const Capacity& capacity)
    : StateMemory(graph, capacity.state, capacity.kv_type) {
    for (size_t group = 0; group < pools_.size(); ++group) pools_[group].map(capacity.state.groups[group].pages);
    slot_pool_.map(capacity.state.slots);
}

void StateMemory::measure(const Graph& graph, Capacity& capacity) {
    const StateMemory unmapped(graph, capacity.state, capacity.kv_type);
    for (size_t group = 0; group < unmapped.pools_.size(); ++group)
        capacity.state.groups[group].page_bytes = unmapped.pools_[group].page_bytes;
    capacity.state.slot_bytes = unmapped.slot_pool_.page_bytes;
}

void StateMemory::copy(const PageCopy& copy) const {
    const Pool& pool = pools_[copy.group];
    std::memcpy(pool.page(copy.to), pool.page(copy.from), pool.page_bytes);
}

void StateMemory::read(PageRef page, std::span<std::byte> bytes) const {
    QUERN_ASSERT(bytes.size() == pool(page).page_bytes);
    std::memcpy(bytes.data(), bytes_of(page).data(), bytes.size());
}

void StateMemory::write(PageRef page, std::span<const std::byte> bytes) {
    QUERN_ASSERT(bytes.size() == pool(page).page_bytes);
    std::memcpy(bytes_of(page).data(), bytes.data(), bytes.size());
}

}  // namespace quern::cpu
