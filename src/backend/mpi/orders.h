// What rank 0 asks of the ranks, itself included, and what they answer.
#pragma once

#include "backend/mpi/rank_runner.h"
#include "backend/mpi/split.h"
#include "base/digest.h"

namespace quern::mpi {

/// An order's first byte. Each up to Report has a reply, which starts with an error's text, or with none.
enum class Order : uint8_t {
    Greet,      ///< Gives RankFacts.
    Prepare,    ///< With a ShareRecipe. Gives ShareFacts.
    Measure,    ///< With a Capacity. Gives a Footprint.
    Load,       ///< With a Capacity and a TeamTicket.
    ReadPage,   ///< With a PageRef and a size. Gives the bytes.
    Report,     ///< Gives RankUsage.
    WritePage,  ///< With a PageRef and the bytes.
    Step,       ///< With a BatchPacket.
    Unload,
    Quit,
};

/// What follows a reply's error text. Throws that text, if there is any.
PacketReader open_reply(const Packet& reply);

struct RankFacts {
    void write(Packet& packet) const;
    static RankFacts read(PacketReader& reader);

    std::string name;
    Digest content;            ///< Of its copy of the model, and of the version of quern.
    std::string kernels;       ///< An instruction set, or a GPU's model. They decide the last bits of its results.
    std::string gpu{};         ///< Its host and its index, if it has one.
    size_t room = 0;           ///< On its device.
    std::string room_owner{};  ///< The host or the GPU, if other ranks may be counting on the same room.
    bool has_nccl = false;
};

/// How a rank turns the model as it is traced into its share.
struct ShareRecipe {
    void write(Packet& packet) const;
    static ShareRecipe read(PacketReader& reader);

    bool has_predictor = false;
    bool has_features = false;
    int context = 0;
    Split split = Split::Layer;
    std::vector<int> layers_by_stage{};
    std::vector<double> shares{};  ///< By rank, for a tensor split.
    Digest graph{};                ///< What it must come to before it is split.
};

struct ShareFacts {
    RowKinds kinds;  ///< A step that has none of these rows passes the rank by.
    BatchPacket::Supplies supplies;
    size_t multiplied_bytes = 0;
};

/// So far.
struct RankUsage {
    Traffic sent;
    size_t peak_bytes = 0;
};

void write(Packet& packet, const StateLayout& layout);
StateLayout read_layout(PacketReader& reader);
void write(Packet& packet, const Capacity& capacity);
Capacity read_capacity(PacketReader& reader);

/// Of its ops, their connections, and the types and shapes of their matrices.
Digest structure_of(const Graph& graph);

}  // namespace quern::mpi
