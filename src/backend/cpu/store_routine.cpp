// op::Store: scatters new keys and values into their pages' strips.
#include <algorithm>
#include <cstring>

#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

/// One position's key is a row of a strip, and its value is a column of several.
template <class Element>
void scatter(const Element* key, const Element* value, int head_size, int slot, std::byte* keys, std::byte* values) {
    auto* key_row = reinterpret_cast<Element*>(keys) + slot / kStripRows * kStripRows * head_size + slot % kStripRows;
    for (int feature = 0; feature < head_size; ++feature) key_row[feature * kStripRows] = key[feature];

    auto* value_column = reinterpret_cast<Element*>(values) + slot * kStripRows;
    for (int feature = 0; feature < head_size; feature += kStripRows) {
        std::copy_n(value + feature, std::min(kStripRows, head_size - feature),
                    value_column + feature * kPagePositions);
    }
}

class StoreRoutine : public Routine {
public:
    StoreRoutine(int cache, const Resources& resources)
        : resources_(resources), cache_(cache), spec_(resources.state.cache(cache)) {}

    Scratch scratch() const override { return {0, static_cast<size_t>(spec_.head_size)}; }

    void run(const Work& work, Worker& worker) const override {
        // Neighbouring positions share cache lines, so one task takes a run of them.
        constexpr int kTaskRows = 64;
        const int runs = divide_up(work.count(), kTaskRows);
        worker.for_each(spec_.heads * runs, [&](int task) {
            const int first = task % runs * kTaskRows;
            for (int row = first; row < std::min(first + kTaskRows, work.count()); ++row) store(work, row, task / runs);
        });
    }

private:
    void store(const Work& work, int row, int head) const {
        const int size = spec_.head_size;
        const int position = work.rows[row].position;
        const PageId page = work.batch.page_of(cache_, work.rows[row]);
        std::byte* keys = resources_.state.keys(cache_, head, page);
        std::byte* values = resources_.state.values(cache_, head, page);
        const float* key = work.inputs[0].row(row) + head * size;
        const float* value = work.inputs[1].row(row) + head * size;
        if (resources_.state.kv_type() == TensorType::F32) {
            scatter(key, value, size, position % kPagePositions, keys, values);
        } else {
            auto* halves = reinterpret_cast<uint16_t*>(work.own);
            resources_.kernels.to_halves(key, size, halves);
            resources_.kernels.to_halves(value, size, halves + size);
            scatter(halves, halves + size, size, position % kPagePositions, keys, values);
        }
    }

    const Resources& resources_;
    int cache_;
    CacheSpec spec_;
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Store& op, const Node& /*node*/, const Resources& resources) {
    return std::make_unique<StoreRoutine>(op.cache, resources);
}

}  // namespace quern::cpu
