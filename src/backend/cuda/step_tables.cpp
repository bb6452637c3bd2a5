#include "backend/cuda/step_tables.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace quern::cuda {

namespace {

using About = StepTables::Question::About;

/// Room for page tables is set aside for no more.
constexpr int kMostSequences = 1024;

int count_adapters(const Graph& graph) {
    int count = 0;
    for (const Node& node : graph.nodes) {
        if (const auto* strength = std::get_if<op::Strength>(&node.op)) count = std::max(count, strength->adapter + 1);
        const auto* mixture = std::get_if<op::Experts>(&node.op);
        for (const auto& expert : mixture != nullptr ? std::span(mixture->experts) : std::span<op::Experts::Expert>()) {
            for (const auto* product : {&expert.gate, &expert.up, &expert.down}) {
                for (const auto& update : product->updates) count = std::max(count, update.strength.adapter + 1);
            }
        }
    }
    return count;
}

bool sees_other_pages(const Row& a, const Row& b) { return a.sequence != b.sequence || a.first_image != b.first_image; }

void cut_into_tiles(RowSet rows, std::vector<RowRange>& tiles) {
    tiles.clear();
    const auto count = static_cast<int>(rows.size());
    for (int i = 0; i < count; ++i) {
        if (i == 0 || sees_other_pages(rows[i - 1], rows[i]) || tiles.back().count == TiledAttention::kTileRows)
            tiles.push_back({i, 0});
        ++tiles.back().count;
    }
    constexpr int kLeastMeanRows = 4;
    if (count <= kFewRows || count < kLeastMeanRows * std::ssize(tiles)) tiles.clear();
}

void list_sequences(const Batch& batch, std::vector<SequenceRows>& sequences) {
    sequences.clear();
    const RowSet rows = batch.rows({});
    for (int i = 0; i < std::ssize(rows); ++i) {
        if (i == 0 || rows[i - 1].sequence != rows[i].sequence)
            sequences.push_back({{i, 0}, batch.slots(rows[i]).read, batch.slots(rows[i]).write});
        ++sequences.back().rows.count;
    }
}

template <class T>
constexpr size_t kIntegers = sizeof(T) / sizeof(int);

}  // namespace

StepTables::StepTables(const Graph& graph, const Capacity& capacity, DeviceMemory& memory)
    : capacity_(capacity), memory_(memory), adapters_(count_adapters(graph)) {}

StepTables::Offsets StepTables::offsets(const StepShape& shape) const {
    Offsets offsets{};
    size_t next = 0;
    for (int kind = 0; kind < Rows::kKinds; ++kind) {
        offsets.records[kind] = next;
        offsets.tiles[kind] = next + static_cast<size_t>(shape.rows[kind]) * records_[kind].size;
        next = offsets.tiles[kind] + kIntegers<RowRange> * shape.tiles[kind];
    }
    offsets.sequences = next;
    offsets.pages = next + kIntegers<SequenceRows> * shape.sequences;
    return offsets;
}

size_t StepTables::close() {
    StepShape largest{.sequences = capacity_.batch.rows};
    size_t pages = 0;
    for (int kind = 0; kind < Rows::kKinds; ++kind) {
        const int rows = largest.rows[kind] = largest.tiles[kind] = capacity_.batch.of(Rows::at(kind));
        const int sequences = Rows::at(kind).of == Rows::Of::Patches ? 1 : std::min(rows, kMostSequences);
        for (const auto& [question, field] : records_[kind].fields) {
            if (question.about == About::Sight)
                pages += static_cast<size_t>(sequences) * capacity_.state.groups[question.group].pages_in_sight;
        }
    }
    room_ = sizeof(int) * offsets(largest).pages + sizeof(SeenPage) * pages;
    on_device();
    return room_;
}

std::byte* StepTables::on_device() const { return memory_.array<std::byte>({DeviceMemory::Use::Tables, 0}, room_); }

Field StepTables::field(Rows kind, Question question) {
    Record& record = records_[kind.index()];
    const auto [found, is_new] = record.fields.try_emplace(question, record.size);
    QUERN_ASSERT(!is_new || room_ == 0);
    if (is_new && question.about == About::Strengths) {
        record.size += adapters_;
    } else if (is_new) {
        record.size += question.about == About::Sight ? 3 : 1;
    }
    return {at<int>(offsets(shape_).records[kind.index()] + found->second), record.size};
}

int StepTables::cache_in(int group) const {
    const std::vector<int>& groups = capacity_.state.group_of_cache;
    return static_cast<int>(std::ranges::find(groups, group) - groups.begin());
}

/// Rows that see the same runs share one list, which starts where the first of them does, and grows with later ones.
void StepTables::answer_sights(int group, const Batch& batch, RowSet rows, RowsView<int> fields) {
    const int cache = cache_in(group);
    int first_page = 0;
    size_t listed_runs = 0;
    for (int i = 0; i < std::ssize(rows); ++i) {
        const Sight sight = batch.sight(cache, rows[i]);
        if (i == 0 || sees_other_pages(rows[i - 1], rows[i])) {
            first_page = static_cast<int>(pages_.size()) - sight.begin / kPage;
            listed_runs = 0;
        }
        for (; listed_runs < sight.runs.size(); ++listed_runs) {
            const PageRun& run = sight.runs[listed_runs];
            for (int page = sight.begin / kPage; page * kPage < run.length; ++page)
                pages_.push_back({run.pages[page], std::min(kPage, run.length - page * kPage)});
        }
        int* answer = fields.row(i);
        answer[0] = first_page;
        answer[1] = sight.begin;
        answer[2] = std::min(sight.end, (static_cast<int>(pages_.size()) - first_page) * kPage);
    }
}

void StepTables::answer(const Question& question, const Batch& batch, RowSet rows, RowsView<int> fields) {
    const auto each = [&](auto answer_for) {
        for (int i = 0; i < std::ssize(rows); ++i) *fields.row(i) = answer_for(rows[i]);
    };
    switch (question.about) {
        case About::Position: return each([](const Row& row) { return row.position; });
        case About::Sequence:
            return each([&, index = 0](const Row& row) mutable {
                const RowRange own = sequences_[index].rows;
                return row.origin < own.first + own.count ? index : ++index;
            });
        case About::KeptSlot: return each([](const Row& row) { return row.kept_slot; });
        case About::SuppliedRow: return each([](const Row& row) { return row.supplied != nullptr ? row.origin : -1; });
        case About::IndexAmong:
            return each([&](const Row& row) { return find_row(batch.rows(Rows::at(question.among)), row); });
        case About::TableRow:
            return each(
                [&](const Row& row) { return batch.table_row(question.by, question.label, question.table_rows, row); });
        case About::Strengths:
            for (int adapter = 0; adapter < adapters_; ++adapter, ++fields.data)
                each([&](const Row& row) { return std::bit_cast<int>(batch.strength({adapter}, row)); });
            return;
        case About::OwnPage:
            return each([&, cache = cache_in(question.group)](const Row& row) { return batch.page_of(cache, row); });
        case About::Sight: return answer_sights(question.group, batch, rows, fields);
    }
}

size_t StepTables::write(const Batch& batch, std::byte* host) {
    list_sequences(batch, sequences_);
    shape_.sequences = static_cast<int>(sequences_.size());
    if (shape_.sequences > kMostSequences)
        fail("a step on a GPU takes at most {} sequences, not {}; run fewer at once", kMostSequences, shape_.sequences);
    for (int kind = 0; kind < Rows::kKinds; ++kind) {
        cut_into_tiles(batch.rows(Rows::at(kind)), tiles_[kind]);
        shape_.rows[kind] = static_cast<int>(batch.rows(Rows::at(kind)).size());
        shape_.tiles[kind] = static_cast<int>(tiles_[kind].size());
    }
    const Offsets places = offsets(shape_);
    const auto put = [&](size_t offset, const auto& items) {
        const auto bytes = std::as_bytes(std::span(items));
        QUERN_ASSERT(sizeof(int) * offset + bytes.size() <= room_);
        return static_cast<size_t>(std::copy(bytes.begin(), bytes.end(), host + sizeof(int) * offset) - host);
    };
    pages_.clear();
    for (int kind = 0; kind < Rows::kKinds; ++kind) {
        const RowsView<int> records{reinterpret_cast<int*>(host) + places.records[kind],
                                    static_cast<size_t>(records_[kind].size)};
        for (const auto& [question, field] : records_[kind].fields)
            answer(question, batch, batch.rows(Rows::at(kind)), records.from(0, field));
        put(places.tiles[kind], tiles_[kind]);
    }
    put(places.sequences, sequences_);
    return put(places.pages, pages_);
}

}  // namespace quern::cuda
