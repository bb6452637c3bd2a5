#pragma once

#include <compare>
#include <map>

#include "backend/backend.h"
#include "backend/cuda/device_memory.h"

namespace quern::cuda {

/// All that a step's launches depend on. Two steps of one shape differ only in their tables.
struct StepShape {
    auto operator<=>(const StepShape&) const = default;  // NOLINT(modernize-use-nullptr)

    std::array<int, Rows::kKinds> rows{};
    std::array<int, Rows::kKinds> tiles{};  ///< For TiledAttention. 0 where they would be too empty to pay.
    int sequences = 0;
};

/// What kernels need to know of a batch, as one block of integers: for each kind of rows a record for each row and the
/// tiles, then the sequences, then the pages that rows attend to. A record has only the fields that the graph reads.
class StepTables {
public:
    struct Question {
        enum class About {
            Position,
            Sequence,
            KeptSlot,
            SuppliedRow,  ///< Its origin, or -1 if it came with no vector.
            IndexAmong,   ///< The same row's, among another kind of rows, or -1.
            TableRow,     ///< The one that a Lookup gives.
            Strengths,    ///< A field for each adapter.
            OwnPage,      ///< The one that a Store writes to.
            Sight,        ///< Three fields: the first page, the begin and the end.
        };
        auto operator<=>(const Question&) const = default;  // NOLINT(modernize-use-nullptr)

        About about;
        int group = 0;  ///< Of pages, for OwnPage and Sight.
        int among = 0;  ///< A `Rows::index`, for IndexAmong.
        // For TableRow.
        op::Lookup::By by{};
        int label = 0;
        int table_rows = 0;
    };

    StepTables(const Graph& graph, const Capacity& capacity, DeviceMemory& memory);

    const StepShape& shape() const { return shape_; }
    /// For finding out what a step of that shape would ask for. Until `close`, a new question adds a field.
    void pretend(const StepShape& shape) { shape_ = shape; }
    /// Reserves the room, and returns its size.
    size_t close();

    /// Takes the batch's shape, and writes its tables to `host`, which has that room. Returns how many bytes they have.
    size_t write(const Batch& batch, std::byte* host);
    std::byte* on_device() const;

    Field field(Rows kind, Question question);
    const RowRange* tiles(Rows kind) const { return at<RowRange>(offsets(shape_).tiles[kind.index()]); }
    const SequenceRows* sequences() const { return at<SequenceRows>(offsets(shape_).sequences); }
    const SeenPage* pages() const { return at<SeenPage>(offsets(shape_).pages); }

private:
    struct Record {
        std::map<Question, int> fields;
        int size = 0;
    };
    /// In integers.
    struct Offsets {
        std::array<size_t, Rows::kKinds> records;
        std::array<size_t, Rows::kKinds> tiles;
        size_t sequences;
        size_t pages;
    };

    Offsets offsets(const StepShape& shape) const;
    template <class T>
    const T* at(size_t offset) const {
        return reinterpret_cast<const T*>(on_device() + sizeof(int) * offset);
    }
    int cache_in(int group) const;
    void answer(const Question& question, const Batch& batch, RowSet rows, RowsView<int> fields);
    void answer_sights(int group, const Batch& batch, RowSet rows, RowsView<int> fields);

    const Capacity& capacity_;
    DeviceMemory& memory_;
    int adapters_ = 0;
    std::array<Record, Rows::kKinds> records_;
    size_t room_ = 0;
    StepShape shape_;
    // Of the current step.
    std::array<std::vector<RowRange>, Rows::kKinds> tiles_;
    std::vector<SequenceRows> sequences_;
    std::vector<SeenPage> pages_;
};

}  // namespace quern::cuda
