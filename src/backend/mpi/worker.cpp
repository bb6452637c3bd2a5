#include "backend/mpi/worker.h"

#include "base/machine.h"
#include "graph/context.h"
#include "graph/passes.h"
#include "graph/weight_bytes.h"

namespace quern::mpi {

namespace {

ShareFacts describe(const Graph& share) {
    ShareFacts facts;
    for (const Node& node : share.nodes) {
        facts.kinds.set(node.rows.index());
        if (!std::holds_alternative<op::Supplied>(node.op)) continue;
        auto& [tokens, drafts, patches] = facts.supplies;
        (node.rows.of == Rows::Of::Patches ? patches : node.rows.of == Rows::Of::Drafts ? drafts : tokens) = node.width;
    }
    facts.multiplied_bytes = multiplied_bytes(share);
    return facts;
}

}  // namespace

void Worker::serve() {
    while (true) {
        const Packet order = network_.receive(0, kOrderTag);
        const auto kind = static_cast<Order>(order.front());
        if (kind == Order::Quit) return;
        if (kind <= Order::Report) {
            network_.send(0, kReplyTag, answer(order));
        } else {
            obey(order);
        }
    }
}

Packet Worker::answer(const Packet& order, const Graph* traced) {
    try {
        PacketReader reader(order);
        Packet reply = packet_of(std::string());
        write_reply(reader.take<Order>(), reader, traced, reply);
        return reply;
    } catch (const std::exception& error) {
        return packet_of(fmt::format("{}: {}", own_name(network_.place().rank), error.what()));
    }
}

void Worker::write_reply(Order order, PacketReader& reader, const Graph* traced, Packet& reply) {
    switch (order) {
        case Order::Greet: return greet().write(reply);
        case Order::Prepare: {
            const ShareRecipe recipe = ShareRecipe::read(reader);
            return put(reply, traced != nullptr ? prepare(recipe, *traced) : prepare(recipe, setup_.trace(recipe)));
        }
        case Order::Measure: {
            const Footprint footprint = measure_rank(share_, read_capacity(reader), device_);
            put_all(reply, footprint.weights, footprint.working);
            return write(reply, footprint.state);
        }
        case Order::Load: {
            const Capacity capacity = read_capacity(reader);
            runner_ =
                std::make_unique<RankRunner>(share_, capacity, device_, network_, reader.take<cuda::TeamTicket>());
            return;
        }
        case Order::ReadPage: {
            const auto page = reader.take<PageRef>();
            Packet bytes(reader.take<size_t>());
            runner_->storage()->read(page, bytes);
            return put(reply, bytes);
        }
        default: return put(reply, RankUsage{network_.sent(), peak_resident_bytes()});
    }
}

const Batch* Worker::obey(const Packet& order) {
    try {
        PacketReader reader(order);
        const auto kind = reader.take<Order>();
        if (kind == Order::Step) return &runner_->run(reader);
        if (kind == Order::Unload) runner_.reset();
        if (kind == Order::WritePage) {
            const auto page = reader.take<PageRef>();
            runner_->storage()->write(page, reader.take<Packet>());
        }
    } catch (const std::exception& error) {
        network_.abort(fmt::format("{}: {}", own_name(network_.place().rank), error.what()));
    }
    return nullptr;
}

RankFacts Worker::greet() {
    const Place& place = network_.place();
    const size_t free_on_host = usual_memory_budget();
    const auto [device, content, memory] = setup_.open();
    device_ = device;
    RankFacts facts{own_name(place.rank), content, chosen_instruction_set(device.cpu.instruction_set)};
    facts.room = memory > 0 ? memory : free_on_host;
    if (memory == 0 && place.ranks_on_host > 1) facts.room_owner = host_name();
    if (!device.gpu) return facts;
    const size_t free = device.gpu->free_bytes();
    facts.kernels = device.gpu->facts().model;
    facts.gpu = facts.room_owner = fmt::format("{} of {}", device.gpu->name(), host_name());
    facts.room = free - std::min(free, Placement::kSpareBytes);
    facts.has_nccl = device.gpu->can_join_teams();
    return facts;
}

ShareFacts Worker::prepare(const ShareRecipe& recipe, const Graph& traced) {
    if (structure_of(traced) != recipe.graph)
        fail("its model runs otherwise than rank 0's; give every rank the same files and flags");
    const Graph pruned = prune_rows(fit_to_context(traced, recipe.context));
    const int rank = network_.place().rank;
    share_ = recipe.split == Split::Layer ? cut_layers(pruned, recipe.layers_by_stage, rank)
                                          : shard(pruned, recipe.shares, rank);
    return describe(share_.graph);
}

}  // namespace quern::mpi
