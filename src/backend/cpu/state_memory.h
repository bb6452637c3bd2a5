#pragma once

#include <vector>

#include "backend/backend.h"
#include "base/mapping.h"

namespace quern::cpu {

/// The bytes of every page and slot. Each is contiguous across layers, so memory is committed one of them at a time.
class StateMemory : public PageStorage {
public:
    StateMemory(const Graph& graph, const Capacity& capacity);
    /// Fills in the sizes of the capacity's pages and slots.
    static void measure(const Graph& graph, Capacity& capacity);

    KvType kv_type(int cache) const { return kv_type_.of(caches_[cache].spec); }
    const CacheSpec& cache(int index) const { return caches_[index].spec; }
    const SlotSpec& slot(int index) const { return slots_[index].spec; }

    /// The most positions that a row sees.
    size_t longest_sight(int cache) const { return caches_[cache].longest_sight; }

    /// In a page, each cached head has its keys and then its values, as the strips that `SpanAttention` describes. A
    /// latent cache has a `LatentKey` for each position.
    std::byte* keys(int cache, int head, PageId page) const {
        const CachePlace& place = caches_[cache];
        return pools_[place.group].page(page) + place.offset + head * place.head_bytes;
    }
    std::byte* values(int cache, int head, PageId page) const {
        return keys(cache, head, page) + caches_[cache].key_bytes;
    }
    /// One head's matrix. Its rows are padded to whole strips.
    View matrix(int slot, int head, PageId page) const {
        const SlotPlace& place = slots_[slot];
        const View heads{reinterpret_cast<float*>(slot_pool_.page(page) + place.offset), place.stride};
        return heads.from(head * place.spec.rows, 0);
    }

    void copy(const PageCopy& copy) const;
    void read(PageRef page, std::span<std::byte> bytes) const override;
    void write(PageRef page, std::span<const std::byte> bytes) override;
    void discard(PageRef page) override { pool(page).memory.discard(bytes_of(page)); }

private:
    struct Pool {
        std::byte* page(PageId id) const { return memory.data() + id * page_bytes; }
        /// Adds to every page, and returns where the addition starts.
        size_t extend(size_t count, size_t bytes);
        void map(int pages);

        size_t page_bytes = 0;
        Mapping memory;
    };
    struct CachePlace {
        CacheSpec spec;
        int group;
        size_t offset;
        size_t key_bytes;
        size_t head_bytes;
        size_t longest_sight;
    };
    struct SlotPlace {
        SlotSpec spec;
        size_t offset;
        size_t stride;
    };

    /// Lays out the pages, and maps none.
    StateMemory(const Graph& graph, const StateLayout& layout, KvType kv_type);

    const Pool& pool(PageRef page) const { return page.group == PageRef::kSlots ? slot_pool_ : pools_[page.group]; }
    std::span<std::byte> bytes_of(PageRef page) const { return {pool(page).page(page.page), pool(page).page_bytes}; }

    KvType kv_type_;
    std::vector<Pool> pools_;  // by group
    Pool slot_pool_;
    std::vector<CachePlace> caches_;
    std::vector<SlotPlace> slots_;
};

}  // namespace quern::cpu
