#include "backend/cuda/device_state.h"

#include <utility>

#include "base/checked.h"
#include "base/rounding.h"

namespace quern::cuda {

namespace {

static_assert(kPagePositions == kPage && KvType::kBlock == kRun);

/// Adds to every page, and returns where the addition starts.
size_t extend(size_t& page_bytes, size_t count, size_t bytes) {
    constexpr std::string_view kWhat = "the size of the model's state";
    return std::exchange(page_bytes, checked_add(page_bytes, checked_mul(count, bytes, kWhat), kWhat));
}

size_t bytes_in_page(const CachePlane& plane) {
    const int scales = KvType::code_bits(plane.type) > 0 ? divide_up(plane.chunks * CachePlane::kChunk, kRun) : 0;
    return kPage *
           (static_cast<size_t>(plane.chunks) * CachePlane::chunk_bytes(plane.type) + sizeof(uint16_t) * scales);
}

}  // namespace

DeviceState::DeviceState(const Graph& graph, const Capacity& capacity, DeviceMemory& memory)
    : memory_(memory), layout_(capacity.state) {
    for (StateLayout::Group& group : layout_.groups) group.page_bytes = 0;
    for (const CacheSpec& spec : graph.caches) {
        const KvType type = capacity.kv_type.of(spec);
        const int chunks = divide_up(spec.head_size, CachePlane::kChunk);
        CachePlane keys{.type = type.keys, .chunks = chunks, .by_position = spec.latent > 0};
        CachePlane values{.type = type.values, .chunks = chunks, .by_position = true};
        const size_t values_offset = spec.latent > 0 ? 0 : bytes_in_page(keys);  // a latent's keys are its values
        keys.head_bytes = values.head_bytes = values_offset + bytes_in_page(values);
        size_t& page_bytes = layout_.groups[layout_.group_of_cache[caches_.size()]].page_bytes;
        caches_.push_back({keys, values, extend(page_bytes, spec.heads, keys.head_bytes), values_offset});
    }
    layout_.slot_bytes = 0;
    for (const SlotSpec& spec : graph.slots)
        slot_offsets_.push_back(extend(layout_.slot_bytes, spec.heads, sizeof(float) * spec.rows * spec.columns));
    for (int group = PageRef::kSlots; group < std::ssize(layout_.groups); ++group) pool(group);
}

RowsView<std::byte> DeviceState::pool(int group) const {
    const int pages = group == PageRef::kSlots ? layout_.slots : layout_.groups[group].pages;
    return memory_.rows<std::byte>({DeviceMemory::Use::Pages, group}, pages, layout_.page_bytes(group));
}

std::span<std::byte> DeviceState::bytes_of(PageRef page) const {
    const RowsView<std::byte> pages = pool(page.group);
    return {pages.row(page.page), pages.stride};
}

CachePlane DeviceState::placed(CachePlane plane, int cache, size_t offset) const {
    const RowsView<std::byte> pages = pool(layout_.group_of_cache[cache]);
    plane.data = pages.data + caches_[cache].offset + offset;
    plane.page_bytes = pages.stride;
    return plane;
}

View DeviceState::slots(int slot) const {
    const RowsView<std::byte> pages = pool(PageRef::kSlots);
    return {reinterpret_cast<float*>(pages.data + slot_offsets_[slot]), pages.stride / sizeof(float)};
}

}  // namespace quern::cuda
