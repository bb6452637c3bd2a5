#include "state/batch_packet.h"

#include <algorithm>

namespace quern {

namespace {

constexpr int kNoImage = -1;

bool is_of_patches(int kind) { return Rows::at(kind).of == Rows::Of::Patches; }

RowSet rows_in(RowSet rows, BatchPacket::Part part) {
    return {std::ranges::lower_bound(rows, part.first, {}, &Row::origin),
            std::ranges::lower_bound(rows, part.end, {}, &Row::origin)};
}

void write_runs(Packet& packet, std::span<const PageRun> runs) {
    put(packet, static_cast<int>(runs.size()));
    for (const PageRun& run : runs) {
        put(packet, run.pages);
        put(packet, run.length);
    }
}

/// A part is a batch of its own, so its origins and its sequences count from 0.
void write_rows(Packet& packet, const Batch& batch, RowSet own, BatchPacket::Part part) {
    std::vector<int> sequences(own.size());  // by new origin
    for (size_t i = 1; i < own.size(); ++i)
        sequences[i] = sequences[i - 1] + (own[i].sequence != own[i - 1].sequence ? 1 : 0);
    for (int kind = 0; kind < Rows::kKinds; ++kind) {
        if (is_of_patches(kind)) continue;
        const RowSet some = rows_in(batch.rows(Rows::at(kind)), part);
        std::vector<Row> rows(some.begin(), some.end());
        for (Row& row : rows) {
            row.origin -= part.first;
            row.sequence = sequences[row.origin];
            row.supplied = nullptr;
        }
        put(packet, rows);
    }
}

void write_supplied(Packet& packet, RowSet own, int width) {
    std::vector<int> origins;
    std::vector<float> vectors;
    for (int origin = 0; width > 0 && origin < std::ssize(own); ++origin) {
        if (own[origin].supplied == nullptr) continue;
        origins.push_back(origin);
        vectors.insert(vectors.end(), own[origin].supplied, own[origin].supplied + width);
    }
    put(packet, origins);
    put(packet, vectors);
}

}  // namespace

void BatchPacket::write(Packet& packet, const Batch& batch, Part part, Supplies supplies) {
    put(packet, batch.is_image() ? batch.image_part() : kNoImage);
    if (batch.is_image()) return write_image(packet, batch, supplies);
    const bool has_drafts = !batch.rows({Rows::Of::Drafts}).empty();
    const RowSet all = batch.rows({has_drafts ? Rows::Of::Drafts : Rows::Of::Tokens});
    const RowSet own = rows_in(all, part);
    write_rows(packet, batch, own, part);
    write_supplied(packet, own, has_drafts ? supplies.drafts : supplies.tokens);
    write_sequences(packet, batch, all, part);
    write_runs(packet, batch.image_runs_);
    put(packet, part.first == 0 ? batch.page_copies() : std::span<const PageCopy>());
}

void BatchPacket::write_image(Packet& packet, const Batch& batch, Supplies supplies) {
    if (batch.image_part() == 0) {
        const Patches& patches = *batch.patches_;
        put(packet, patches.rows);
        put(packet, patches.real_rows);
        put(packet, supplies.patches > 0 ? std::span(patches.values) : std::span<const float>());
        put(packet, static_cast<int>(patches.labels.size()));
        for (const std::vector<int>& labels : patches.labels) put(packet, labels);
    }
    put(packet, batch.strengths_.front());
    write_runs(packet, batch.own_runs_);
}

void BatchPacket::write_sequences(Packet& packet, const Batch& batch, RowSet all, Part part) {
    const size_t groups = batch.layout_->groups.size();
    std::vector<Batch::Slots> slots;
    std::vector<PageRun> runs;
    Packet strengths;
    for (int origin = part.first; origin < part.end; ++origin) {
        const Row& row = all[origin];
        const bool goes_on = origin + 1 < std::ssize(all) && all[origin + 1].sequence == row.sequence;
        if (goes_on && origin + 1 < part.end) continue;
        slots.push_back(batch.slots(row));
        if (part.first > 0 && all[part.first - 1].sequence == row.sequence) slots.back().read = slots.back().write;
        for (const PageRun& run : std::span(batch.own_runs_).subspan(row.sequence * groups, groups))
            runs.push_back({run.pages, goes_on ? row.position + 1 : run.length});
        put(strengths, batch.strengths_[row.sequence]);
    }
    put(packet, slots);
    packet.insert(packet.end(), strengths.begin(), strengths.end());
    write_runs(packet, runs);
}

const Batch& BatchPacket::read(PacketReader& reader) {
    batch_.clear();
    pages_.clear();
    strengths_.clear();
    if (const int image_part = reader.take<int>(); image_part != kNoImage) {
        batch_.image_part_ = image_part;
        read_image(reader);
        return batch_;
    }
    read_rows(reader);
    read_sequences(reader);
    read_runs(reader, batch_.image_runs_);
    reader.take_into(batch_.copies_);
    return batch_;
}

void BatchPacket::read_image(PacketReader& reader) {
    if (batch_.image_part_ == 0) {
        reader.take_into(patches_.rows, patches_.real_rows, patches_.values);
        patches_.labels.resize(reader.take<int>());
        for (std::vector<int>& labels : patches_.labels) reader.take_into(labels);
    }
    batch_.add_patches(patches_);
    batch_.strengths_.emplace_back(strengths_.emplace_back(reader.take<std::vector<float>>()));
    read_runs(reader, batch_.own_runs_);
}

void BatchPacket::read_rows(PacketReader& reader) {
    for (int kind = 0; kind < Rows::kKinds; ++kind) {
        if (!is_of_patches(kind)) reader.take_into(batch_.rows_[kind]);
    }
    const auto origins = reader.take<std::vector<int>>();
    reader.take_into(supplied_);
    for (std::vector<Row>& rows : batch_.rows_) {
        for (Row& row : rows) {
            const auto found = std::ranges::lower_bound(origins, row.origin);
            if (found != origins.end() && *found == row.origin)
                row.supplied = &supplied_[(found - origins.begin()) * (supplied_.size() / origins.size())];
        }
    }
}

void BatchPacket::read_sequences(PacketReader& reader) {
    reader.take_into(batch_.slots_);
    for (size_t i = 0; i < batch_.slots_.size(); ++i)
        batch_.strengths_.emplace_back(strengths_.emplace_back(reader.take<std::vector<float>>()));
    read_runs(reader, batch_.own_runs_);
}

void BatchPacket::read_runs(PacketReader& reader, std::vector<PageRun>& runs) {
    runs.resize(reader.take<int>());
    for (PageRun& run : runs) {
        run.pages = pages_.emplace_back(reader.take<std::vector<PageId>>());
        reader.take_into(run.length);
    }
}

}  // namespace quern
