#pragma once

#include <map>
#include <unordered_map>

#include "backend/cuda/gpu.h"
#include "graph/ops.h"

namespace quern::cuda {

/// All that one share keeps on its GPU.
///
/// Until `load`, each call only notes what is asked for, and the addresses that it gives mean nothing. So the code that
/// encodes a step also says what a step needs, by encoding the largest ones, and that takes no GPU.
class DeviceMemory {
public:
    enum class Use {
        Arena,
        Tables,
        Pages,
        Supplied,
        Floats,
        Codes,
        Scales,
        Halves,
        Factors,
        Bfloats,
        Panel,
        Partner,
        Rotated,
        Partials,
        Arrivals,
        Visits,
        Order,
        Tiles,
        ExpertScores,
        PositionScores,
        Hidden,
        Results
    };
    /// `which` tells apart the buffers of one use.
    using Key = std::pair<Use, int>;

    /// The gates, the ups or the downs of a mixture, or the heads of a HeadLinear.
    struct ExpertTable {
        const ExpertMatrix* on_device = nullptr;  ///< By expert.
        std::vector<DeviceMatrix> kinds;          ///< One of each type that there is among them.
        bool has_additions = false;               ///< Biases or updates.
    };
    using ExpertTables = std::vector<ExpertTable>;

    DeviceMatrix matrix(const Matrix& matrix);
    /// Null for null.
    const float* constant(const Constant& constant);
    const ExpertTables& experts(const Op& op);

    /// Every user of a buffer gets the same stride, so a row never lies where another row did.
    template <class T>
    RowsView<T> rows(Key key, int64_t count, size_t width) {
        const Buffer& found = buffer(key, count, sizeof(T) * width);
        return {reinterpret_cast<T*>(found.data), found.row_bytes / sizeof(T)};
    }
    template <class T>
    T* array(Key key, size_t count) {
        return rows<T>(key, 1, count).data;
    }

    size_t weight_bytes() const;
    size_t buffer_bytes() const;

    /// Allocates all that was asked for, and uploads the weights, giving their files' pages back as it goes.
    void load(const Gpu& gpu, Queue& queue, int threads);

private:
    /// Aligned as any real address is.
    static std::byte* nowhere() { return reinterpret_cast<std::byte*>(uintptr_t{1} << 40); }

    struct Buffer {
        int64_t rows = 0;
        size_t row_bytes = 0;
        std::byte* data = nowhere();
    };
    struct Weight {
        size_t bytes = 0;
        std::byte* data = nowhere();
    };

    const Buffer& buffer(Key key, int64_t rows, size_t row_bytes);
    const std::byte* weight(const void* source, size_t bytes);
    /// Some numbers that last as long as the graph.
    const std::byte* table(std::span<const std::byte> numbers);
    std::vector<ExpertMatrix> describe(const Op& op, size_t which, std::vector<Update>& updates);
    void allocate_weights(Queue& queue);
    void upload_expert_tables(Queue& queue);

    bool is_loaded_ = false;
    std::map<Key, Buffer> buffers_;
    std::unordered_map<const void*, Weight> weights_;  // by where they come from
    // In the order of their first use.
    std::vector<const void*> sources_;
    std::vector<const Tensor*> matrices_;
    std::vector<std::span<const std::byte>> tables_;
    std::map<const Op*, ExpertTables> mixtures_;
};

}  // namespace quern::cuda
