#include "backend/mpi/orders.h"

namespace quern::mpi {

PacketReader open_reply(const Packet& reply) {
    PacketReader reader(reply);
    if (const auto error = reader.take<std::string>(); !error.empty()) throw Error(error);
    return reader;
}

void RankFacts::write(Packet& packet) const {
    put_all(packet, name, content, kernels, gpu, room, room_owner, has_nccl);
}

RankFacts RankFacts::read(PacketReader& reader) {
    RankFacts facts;
    reader.take_into(facts.name, facts.content, facts.kernels, facts.gpu, facts.room, facts.room_owner, facts.has_nccl);
    return facts;
}

void ShareRecipe::write(Packet& packet) const {
    put_all(packet, has_predictor, has_features, context, split, layers_by_stage, shares, graph);
}

ShareRecipe ShareRecipe::read(PacketReader& reader) {
    ShareRecipe recipe;
    reader.take_into(recipe.has_predictor, recipe.has_features, recipe.context, recipe.split, recipe.layers_by_stage,
                     recipe.shares, recipe.graph);
    return recipe;
}

void write(Packet& packet, const StateLayout& layout) {
    put_all(packet, layout.groups, layout.group_of_cache, layout.slots, layout.slot_bytes, layout.snapshots,
            layout.drafts_have_cache);
}

StateLayout read_layout(PacketReader& reader) {
    StateLayout layout;
    reader.take_into(layout.groups, layout.group_of_cache, layout.slots, layout.slot_bytes, layout.snapshots,
                     layout.drafts_have_cache);
    return layout;
}

void write(Packet& packet, const Capacity& capacity) {
    put_all(packet, capacity.batch, capacity.kv_type);
    write(packet, capacity.state);
}

Capacity read_capacity(PacketReader& reader) {
    Capacity capacity;
    reader.take_into(capacity.batch, capacity.kv_type);
    capacity.state = read_layout(reader);
    return capacity;
}

Digest structure_of(const Graph& graph) {
    Hasher hasher;
    for (const Node& node : graph.nodes) {
        hasher.add(node.op.index()).add(node.inputs).add(node.width);
        for (const Matrix& matrix : multiplied_matrices(node.op)) hasher.add(matrix->type).add(matrix->shape);
    }
    return hasher.digest();
}

}  // namespace quern::mpi
