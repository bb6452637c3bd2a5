// The ops of a latent cache. A task takes one row's query heads over some of its positions.
//
// Attention is taken over spans of the positions that a row reads, which are merged in order. As in op::Attend, the
// arithmetic is the same whether one task does them all, or they are spread over the team first.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

constexpr int kSpan = 5 * LatentBlock::kPositions;

/// What the three routines share.
class LatentRoutine : public Routine {
public:
    LatentRoutine(int index, int query_heads, const Resources& resources)
        : kernels_(resources.kernels),
          state_(resources.state),
          cache_(index),
          layout_{state_.kv_type(index).keys, state_.cache(index).head_size},
          rotation_(state_.kv_type(index).rotation_size(layout_.type, state_.cache(index))),
          heads_(query_heads),
          strips_(divide_up(query_heads, kStripRows)) {}

    /// A worker's memory starts with the queries, and the decoded keys.
    Scratch scratch() const override {
        return {0, query_floats() + size_t{LatentBlock::kPositions} * layout_.padded_size()};
    }

protected:
    const Kernels& kernels() const { return kernels_; }
    LatentKey layout() const { return layout_; }
    int cache() const { return cache_; }
    int heads() const { return heads_; }
    int strips() const { return strips_; }
    float* spare(const Work& work) const { return work.own + LatentRoutine::scratch().own_floats; }
    void rotate(int count, float* x) const { kernels_.hadamard(rotation_, count, x); }
    std::byte* key(PageId page, int position) const {
        return state_.keys(cache_, 0, page) + position % kPagePositions * layout_.bytes();
    }

    void load_queries(const Work& work, int row, float scale) const {
        const int size = layout_.size;
        float* head = work.own + query_floats();
        if (heads_ % kStripRows != 0) std::fill_n(work.own, query_floats(), 0.0F);
        for (int i = 0; i < heads_; ++i) {
            std::copy_n(work.inputs[0].row(row) + i * size, size, head);
            rotate(size, head);
            float* lane = work.own + i / kStripRows * size * kStripRows + i % kStripRows;
            for (int feature = 0; feature < size; ++feature) lane[feature * kStripRows] = head[feature] * scale;
        }
    }

    /// Calls `visit(block, first)` over places [begin, end) of a list of positions, or of those that the row sees.
    void for_each_block(const Work& work, int row, const float* listed, int begin, int end, auto visit) const {
        const Sight sight = work.batch.sight(cache_, work.rows[row]);
        const std::span<const PageId> pages = sight.runs.front().pages;
        LatentBlock block{layout_, 0, {}, strips_, work.own, work.own + query_floats()};
        for (int first = begin; first < end; first += LatentBlock::kPositions) {
            block.count = std::min(LatentBlock::kPositions, end - first);
            for (int i = 0; i < block.count; ++i) {
                const int position = listed != nullptr ? static_cast<int>(listed[first + i]) : sight.begin + first + i;
                block.keys[i] = key(pages[position / kPagePositions], position);
            }
            visit(block, first);
        }
    }

private:
    size_t query_floats() const { return size_t{kStripRows} * strips_ * layout_.size; }

    const Kernels& kernels_;
    const StateMemory& state_;
    int cache_;
    LatentKey layout_;
    int rotation_;
    int heads_;
    int strips_;
};

class StoreLatentRoutine : public LatentRoutine {
public:
    using LatentRoutine::LatentRoutine;

    void run(const Work& work) const override {
        work.for_each(work.count(), [&](const Work& mine, int row) {
            float* x = mine.own;
            std::fill(std::copy_n(work.inputs[0].row(row), layout().size, x), x + layout().padded_size(), 0.0F);
            rotate(layout().size, x);
            encode(x, key(work.batch.page_of(cache(), work.rows[row]), work.rows[row].position));
        });
    }

private:
    void encode(const float* x, std::byte* to) const {
        const LatentKey key = layout();
        if (key.type == TensorType::F32) {
            std::memcpy(to, x, key.bytes());
        } else if (key.type == TensorType::F16) {
            kernels().to_halves(x, key.padded_size(), reinterpret_cast<uint16_t*>(to));
        } else {
            for (size_t block = 0; block < key.blocks(); ++block, x += KvType::kBlock) {
                std::array<uint8_t, KvType::kBlock> codes{};
                const uint16_t scale = kernels().encode_block(KvType::code_bits(key.type), x, codes.data());
                std::memcpy(to + sizeof scale * block, &scale, sizeof scale);
                std::memcpy(to + key.codes_of(block), codes.data(), key.block_codes());
            }
        }
    }
};

class AttendLatentRoutine : public LatentRoutine {
public:
    AttendLatentRoutine(const op::AttendLatent& op, int width, int latent, const Resources& resources)
        : LatentRoutine(op.cache, width / latent, resources),
          scale_(op.scale),
          most_read_(op.most_read > 0 ? op.most_read : std::numeric_limits<int>::max()),
          latent_(latent),
          result_floats_(size_t{kStripRows} * strips() * (LatentBlock::kValues + latent)) {}

    Scratch scratch() const override {
        return {kSpreadBytes, LatentRoutine::scratch().own_floats + 2 * result_floats_};
    }

    void run(const Work& work) const override {
        int spans = 0;
        for (int row = 0; row < work.count(); ++row) spans = std::max(spans, divide_up(reads(work, row), kSpan));
        const bool is_spread = spans > 1 && work.count() < kTasksPerWorker * work.team.size() &&
                               sizeof(float) * result_floats_ * spans * work.count() <= kSpreadBytes;
        const auto spread = [&](int task) { return reinterpret_cast<float*>(work.shared) + task * result_floats_; };
        if (is_spread) {
            work.for_each(work.count() * spans, [&](const Work& mine, int task) {
                if (task % spans * kSpan >= reads(work, task / spans)) return;
                load_queries(mine, task / spans, scale_);
                attend(mine, task / spans, task % spans, spread(task));
            });
        }
        work.for_each(work.count(), [&](const Work& mine, int row) {
            if (!is_spread) load_queries(mine, row, scale_);
            const auto results_of = [&](int span, float* room) {
                return is_spread ? spread(row * spans + span) : attend(mine, row, span, room);
            };
            float* merged = results_of(0, spare(mine));
            for (int span = 1; span * kSpan < reads(work, row); ++span)
                merge(merged, results_of(span, spare(mine) + result_floats_));
            write(merged, work.output.row(row));
        });
    }

private:
    static constexpr size_t kSpreadBytes = size_t{64} << 20;

    int reads(const Work& work, int row) const {
        const Sight sight = work.batch.sight(cache(), work.rows[row]);
        return std::min(sight.end - sight.begin, most_read_);
    }
    template <class T>
    RowsView<T> strip_of(T* results, int strip) const {
        return RowsView<T>{results, kStripRows}.from(strip * (LatentBlock::kValues + latent_), 0);
    }

    /// Returns `results`.
    float* attend(const Work& work, int row, int span, float* results) const {
        std::fill_n(results, result_floats_, 0.0F);
        for (int strip = 0; strip < strips(); ++strip)
            std::fill_n(strip_of(results, strip).row(LatentBlock::kLargest), kStripRows, -INFINITY);
        const float* listed = work.inputs.size() > 1 ? work.inputs[1].row(row) : nullptr;
        for_each_block(work, row, listed, span * kSpan, std::min((span + 1) * kSpan, reads(work, row)),
                       [&](const LatentBlock& block, int) { kernels().attend_latent(block, latent_, results); });
        return results;
    }

    void merge(float* running, const float* span) const {
        for (int strip = 0; strip < strips(); ++strip) {
            const View to = strip_of(running, strip);
            const ConstView from = strip_of(span, strip);
            std::array<float, kStripRows> keep{};
            std::array<float, kStripRows> take{};
            for (int lane = 0; lane < kStripRows; ++lane) {
                float& own = to.row(LatentBlock::kLargest)[lane];
                const float other = from.row(LatentBlock::kLargest)[lane];
                keep[lane] = std::exp(own - std::max(own, other));
                take[lane] = std::exp(other - std::max(own, other));
                own = std::max(own, other);
            }
            for (int i = LatentBlock::kTotal; i < LatentBlock::kValues + latent_; ++i) {
                for (int lane = 0; lane < kStripRows; ++lane)
                    to.row(i)[lane] = to.row(i)[lane] * keep[lane] + from.row(i)[lane] * take[lane];
            }
        }
    }

    void write(const float* results, float* y) const {
        for (int head = 0; head < heads(); ++head, y += latent_) {
            const ConstView lane = strip_of(results, head / kStripRows).from(0, head % kStripRows);
            const float share = 1 / *lane.row(LatentBlock::kTotal);
            for (int i = 0; i < latent_; ++i) y[i] = *lane.row(LatentBlock::kValues + i) * share;
            rotate(latent_, y);
        }
    }

    float scale_;
    int most_read_;
    int latent_;
    size_t result_floats_;
};

/// Rows go in waves, whose scores are shared memory.
class SelectRoutine : public LatentRoutine {
public:
    SelectRoutine(const op::Select& op, int count, const Resources& resources)
        : LatentRoutine(op.cache, op.heads, resources),
          count_(count),
          longest_(resources.state.longest_sight(op.cache)) {}

    Scratch scratch() const override {
        return {sizeof(float) * kWave * longest_,
                LatentRoutine::scratch().own_floats + std::max(longest_, size_t{kStripRows} * strips())};
    }

    void run(const Work& work) const override {
        const View scores{reinterpret_cast<float*>(work.shared), longest_};
        for (int first = 0; first < work.count(); first += kWave) {
            const RowSet wave = work.rows.subspan(first, std::min(kWave, work.count() - first));
            const auto rows = static_cast<int>(wave.size());
            const int spans = std::ranges::max(wave, {}, &Row::position).position / kScoredSpan + 1;
            work.for_each(rows * spans, [&](const Work& mine, int task) {
                score(mine, first + task / spans, task % spans * kScoredSpan, scores.row(task / spans));
            });
            work.for_each(rows, [&](const Work& mine, int i) {
                choose({scores.row(i), wave[i].position + size_t{1}}, spare(mine), work.output.row(first + i));
            });
        }
    }

private:
    static constexpr int kWave = 32;
    static constexpr int kScoredSpan = 4 * kSpan;

    void score(const Work& work, int row, int begin, float* scores) const {
        const int seen = work.rows[row].position + 1;
        if (seen <= count_ || begin >= seen) return;
        load_queries(work, row, 1);
        float* weights = spare(work);
        std::fill(std::copy_n(work.inputs[1].row(row), heads(), weights), weights + strips() * kStripRows, 0.0F);
        for_each_block(
            work, row, nullptr, begin, std::min(begin + kScoredSpan, seen),
            [&](const LatentBlock& block, int first) { kernels().score_latent(block, weights, scores + first); });
    }

    void choose(std::span<float> scores, float* copy, float* y) const {
        const auto seen = static_cast<int>(scores.size());
        if (seen <= count_) {
            for (int i = 0; i < count_; ++i) y[i] = static_cast<float>(i < seen ? i : -1);
            return;
        }
        // With NaN as the largest, scores have an order whatever they are.
        std::ranges::replace_if(
            scores, [](float score) { return std::isnan(score); }, INFINITY);
        std::nth_element(copy, copy + count_ - 1, std::ranges::copy(scores, copy).out, std::greater());
        const float least = copy[count_ - 1];
        auto ties = std::count(copy, copy + count_, least);
        for (int position = 0; position < seen; ++position) {
            if (scores[position] > least || (scores[position] == least && ties-- > 0))
                *y++ = static_cast<float>(position);
        }
    }

    int count_;
    size_t longest_;
};

}  // namespace

std::unique_ptr<Routine> make_latent_store(int cache, const Resources& resources) {
    return std::make_unique<StoreLatentRoutine>(cache, 0, resources);
}

std::unique_ptr<Routine> make_routine(const op::AttendLatent& op, const Node& node, const Resources& resources) {
    return std::make_unique<AttendLatentRoutine>(op, node.width, resources.state.cache(op.cache).latent, resources);
}

std::unique_ptr<Routine> make_routine(const op::Select& op, const Node& node, const Resources& resources) {
    return std::make_unique<SelectRoutine>(op, node.width, resources);
}

}  // namespace quern::cpu
