#pragma once

#include <deque>

#include "base/packet.h"
#include "state/batch.h"

namespace quern {

/// A batch on its way to another rank, which has the pages' bytes but knows no sequences.
class BatchPacket {
public:
    /// The tokens or drafts whose origins are from `first` to `end`. Run in order, a batch's parts do what it does.
    struct Part {
        int first = 0;
        int end = 0;
    };
    /// How wide the vectors are that come with the rows. 0 for those that the reader has no use for.
    struct Supplies {
        int tokens = 0;
        int drafts = 0;
        int patches = 0;
    };

    /// An image has no parts. Its patches go only with its first step, and the reader keeps them.
    static void write(Packet& packet, const Batch& batch, Part part, Supplies supplies);

    /// The layout must outlive it.
    explicit BatchPacket(const StateLayout& layout) : batch_(layout) {}

    /// It lasts until the next call.
    const Batch& read(PacketReader& reader);

private:
    static void write_image(Packet& packet, const Batch& batch, Supplies supplies);
    static void write_sequences(Packet& packet, const Batch& batch, RowSet all, Part part);
    void read_image(PacketReader& reader);
    void read_rows(PacketReader& reader);
    void read_sequences(PacketReader& reader);
    void read_runs(PacketReader& reader, std::vector<PageRun>& runs);

    Batch batch_;
    // What the batch refers to.
    Patches patches_;
    std::vector<float> supplied_;
    std::deque<std::vector<PageId>> pages_;
    std::deque<std::vector<float>> strengths_;
};

}  // namespace quern
