// op::Store: scatters new keys and values into their pages' strips.
#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels/coded_page.h"
#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

/// One position's key is a row of a strip, and its value is a column of several.
enum class Part { Key, Value };

template <Part kPart, class Element>
void scatter(const Element* head, int head_size, int position, std::byte* page) {
    auto* strips = reinterpret_cast<Element*>(page);
    if constexpr (kPart == Part::Key) {
        Element* row = strips + position / kStripRows * kStripRows * head_size + position % kStripRows;
        for (int feature = 0; feature < head_size; ++feature) row[feature * kStripRows] = head[feature];
    } else {
        for (int feature = 0; feature < head_size; feature += kStripRows) {
            std::copy_n(head + feature, std::min(kStripRows, head_size - feature),
                        strips + position * kStripRows + feature * kPagePositions);
        }
    }
}

template <Part kPart>
void scatter_codes(const uint8_t* codes, int position, std::byte* square) {
    constexpr int kAdjacent = kPart == Part::Key ? CodedPage::kWordColumns : 1;
    for (int i = 0; i < kStripRows; i += kAdjacent) {
        const int place = kPart == Part::Key ? CodedPage::in_square(position, i) : CodedPage::in_square(i, position);
        std::memcpy(square + place, codes + i, kAdjacent);
    }
}

class StoreRoutine : public Routine {
public:
    StoreRoutine(int cache, const Resources& resources)
        : resources_(resources),
          cache_(cache),
          spec_(resources.state.cache(cache)),
          type_(resources.state.kv_type(cache)) {}

    Scratch scratch() const override { return {0, round_up<size_t>(spec_.head_size, KvType::kBlock)}; }

    void run(const Work& work) const override {
        // Neighbouring positions share cache lines, so one task takes a run of them.
        constexpr int kTaskRows = 64;
        const int runs = divide_up(work.count(), kTaskRows);
        work.for_each(spec_.heads * runs, [&](const Work& mine, int task) {
            const int first = task % runs * kTaskRows;
            for (int row = first; row < std::min(first + kTaskRows, work.count()); ++row) store(mine, row, task / runs);
        });
    }

private:
    void store(const Work& work, int row, int head) const {
        const int position = work.rows[row].position % kPagePositions;
        const PageId page = work.batch.page_of(cache_, work.rows[row]);
        const int column = head * spec_.head_size;
        put<Part::Key>(type_.keys, work.inputs[0].row(row) + column, position,
                       resources_.state.keys(cache_, head, page), work.own);
        put<Part::Value>(type_.values, work.inputs[1].row(row) + column, position,
                         resources_.state.values(cache_, head, page), work.own);
    }

    template <Part kPart>
    void put(TensorType type, const float* x, int position, std::byte* page, float* scratch) const {
        const int size = spec_.head_size;
        if (type == TensorType::F32) {
            scatter<kPart>(x, size, position, page);
        } else if (type == TensorType::F16) {
            auto* halves = reinterpret_cast<uint16_t*>(scratch);
            resources_.kernels.to_halves(x, size, halves);
            scatter<kPart>(halves, size, position, page);
        } else {
            std::fill(std::copy_n(x, size, scratch), scratch + round_up(size, KvType::kBlock), 0.0F);
            resources_.kernels.hadamard(type_.rotation_size(type, spec_), size, scratch);
            put_codes<kPart>({size, KvType::code_bits(type)}, scratch, position, page);
        }
    }

    /// `x` is padded to whole blocks.
    template <Part kPart>
    void put_codes(CodedPage layout, const float* x, int position, std::byte* page) const {
        for (int block = 0; block < layout.blocks(); ++block) {
            std::array<uint8_t, KvType::kBlock> codes{};
            const uint16_t scale =
                resources_.kernels.encode_block(layout.bits, x + block * KvType::kBlock, codes.data());
            std::memcpy(page + CodedPage::scale(block, position), &scale, sizeof(scale));
            const int first = layout.plane_of(block * CodedPage::kBlockRuns);
            const int end = std::min(layout.plane_of((block + 1) * CodedPage::kBlockRuns), layout.planes());
            for (int plane = first; plane < end; ++plane) {
                const size_t square =
                    kPart == Part::Key ? layout.key_square(plane, position) : layout.value_square(plane, position);
                scatter_codes<kPart>(&codes[(plane - first) * kStripRows], position % kStripRows, page + square);
            }
        }
    }

    const Resources& resources_;
    int cache_;
    CacheSpec spec_;
    KvType type_;
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Store& op, const Node& /*node*/, const Resources& resources) {
    if (resources.state.cache(op.cache).latent > 0) return make_latent_store(op.cache, resources);
    return std::make_unique<StoreRoutine>(op.cache, resources);
}

}  // namespace quern::cpu
