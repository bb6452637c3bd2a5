#include "state/batch.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace quern {

int find_row(RowSet rows, const Row& row) {
    const auto found = std::ranges::lower_bound(rows, row.origin, {}, &Row::origin);
    return found != rows.end() && found->origin == row.origin ? static_cast<int>(found - rows.begin()) : -1;
}

Batch::Batch(const StateLayout& layout) : layout_(&layout) {
    for (const StateLayout::Group& group : layout.groups) {
        if (group.of == CacheSpec::Of::Tower) tower_pages_.resize(group.pages);
    }
    std::iota(tower_pages_.begin(), tower_pages_.end(), 0);
}

void Batch::clear() {
    for (std::vector<Row>& rows : rows_) rows.clear();
    own_runs_.clear();
    image_runs_.clear();
    slots_.clear();
    strengths_.clear();
    copies_.clear();
    patches_ = nullptr;
}

void Batch::add(const Sequence& sequence, std::span<const Token> tokens, int wanted_count, const Extras& extras) {
    const int count = static_cast<int>(tokens.size());
    const std::span<const Sequence::Image> images = sequence.images();
    Row row;
    row.sequence = static_cast<int>(slots_.size());
    row.first_image = row.end_image = static_cast<int>(image_runs_.size());
    size_t seen = 0;
    for (int i = 0; i < count; ++i) {
        row.token = tokens[i];
        row.position = sequence.length() + i;
        row.origin = static_cast<int>(rows({}).size());
        row.supplied = extras.embeddings.data != nullptr ? extras.embeddings.row(i) : nullptr;
        row.is_in_second_text = extras.second_text > 0 && row.position >= extras.second_text;
        row.kept_slot = sequence.slot_to_keep(row.position + 1);
        const bool is_wanted = extras.wants_front ? i < wanted_count : i >= count - wanted_count;
        for (; seen < images.size() && images[seen].position <= row.position; ++seen, ++row.end_image) {
            if (seen > 0 && images[seen - 1].position + 1 < images[seen].position) row.first_image = row.end_image;
            image_runs_.push_back({images[seen].state->pages.pages(), images[seen].state->key.patches->real_rows});
        }
        const auto append = [&](Rows::Of of) {
            rows_[Rows{of}.index()].push_back(row);
            if (is_wanted) rows_[Rows{of, true}.index()].push_back(row);
        };
        append(Rows::Of::Tokens);
        if (seen > 0) append(Rows::Of::SightedTokens);
    }
    add_sequence(sequence, sequence.length() + count);
}

void Batch::add_drafts(const Sequence& sequence, int position, std::span<const Token> tokens, ConstView features,
                       bool is_wanted) {
    std::vector<Row>& drafts = rows_[Rows{Rows::Of::Drafts}.index()];
    const auto count = static_cast<int>(tokens.size());
    for (int i = 0; i < count; ++i) {
        drafts.push_back({.token = tokens[i],
                          .position = position + i,
                          .sequence = static_cast<int>(slots_.size()),
                          .origin = static_cast<int>(drafts.size()),
                          .is_draft = true,
                          .supplied = features.row(i)});
    }
    if (is_wanted) rows_[Rows{Rows::Of::Drafts, true}.index()].push_back(drafts.back());
    add_sequence(sequence, layout_->drafts_have_cache ? position + count : sequence.length());
}

void Batch::add_sequence(const Sequence& sequence, int length) {
    for (int group = 0; group < std::ssize(layout_->groups); ++group)
        own_runs_.push_back({sequence.pages(group), length});
    slots_.push_back({sequence.slot_to_read(), sequence.slot_to_write()});
    strengths_.push_back(sequence.strengths());
    std::ranges::copy(sequence.pending_copies(), std::back_inserter(copies_));
}

void Batch::add_patches(const Patches& patches) {
    patches_ = &patches;
    const size_t width = patches.values.size() / patches.rows;
    for (int i = 0; i < patches.rows; ++i) {
        const Row row{.position = i, .origin = i, .supplied = patches.values.data() + i * width};
        rows_[Rows{Rows::Of::Patches}.index()].push_back(row);
        if (i < patches.real_rows) rows_[Rows{Rows::Of::Patches, true}.index()].push_back(row);
    }
}

void Batch::set_image(const ImageState& image, int part) {
    clear();
    image_part_ = part;
    add_patches(*image.key.patches);
    strengths_.emplace_back(image.key.strengths);
    for (const StateLayout::Group& group : layout_->groups) {
        own_runs_.push_back(group.of == CacheSpec::Of::Tower ? PageRun{tower_pages_, patches_->rows}
                                                             : PageRun{image.pages.pages(), patches_->real_rows});
    }
}

RowKinds Batch::kinds() const {
    RowKinds kinds;
    for (int kind = 0; kind < Rows::kKinds; ++kind) kinds[kind] = !rows_[kind].empty();
    return kinds;
}

int Batch::table_row(op::Lookup::By by, int label, int table_rows, const Row& row) const {
    if (by == op::Lookup::By::Label) return patches_->labels[label][row.position];
    if (by == op::Lookup::By::Position) return row.position;
    if (by == op::Lookup::By::Text) return row.is_in_second_text && table_rows > 1 ? 1 : 0;
    return row.token < table_rows ? row.token : 0;
}

const PageRun& Batch::own_run(int cache, const Row& row) const {
    return own_runs_[row.sequence * layout_->groups.size() + layout_->group_of_cache[cache]];
}

PageId Batch::page_of(int cache, const Row& row) const {
    return own_run(cache, row).pages[row.position / kPagePositions];
}

Sight Batch::sight(int cache, const Row& row) const {
    const StateLayout::Group& group = layout_->groups[layout_->group_of_cache[cache]];
    if (group.of == CacheSpec::Of::Image) {
        const auto images = std::span(image_runs_).first(row.end_image).subspan(row.first_image);
        return {images, 0, std::numeric_limits<int>::max()};
    }
    const std::span own(&own_run(cache, row), 1);
    if (group.of == CacheSpec::Of::Tower)
        return {own, 0, row.position < patches_->real_rows ? patches_->rows : patches_->real_rows};
    if (group.sees_ahead) return {own, 0, own.front().length};
    // In a predictor's own cache, the first position had no earlier features. In the model's, a draft sees what the
    // sequence's last token saw.
    if (row.is_draft && layout_->drafts_have_cache) return {own, 1, row.position + 1};
    if (row.is_draft) return {own, first_visible(group.window, own.front().length - 1), own.front().length};
    if (group.is_chunked) return {own, row.position / group.window * group.window, row.position + 1};
    return {own, first_visible(group.window, row.position), row.position + 1};
}

}  // namespace quern
