#include "backend/cuda/encoder.h"

#include <limits>
#include <utility>

namespace quern::cuda {

namespace {

template <class T>
auto bytes_of(RowsView<T> view) {
    using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
    return RowsView<Byte>{reinterpret_cast<Byte*>(view.data), sizeof(T) * view.stride};
}

}  // namespace

Resources::Resources(Graph share, Capacity room, Gpu::Facts facts)
    : graph(std::move(share)),
      capacity(std::move(room)),
      gpu(std::move(facts)),
      plan(plan_memory(graph, capacity.batch)),
      state(graph, capacity, memory),
      tables(graph, capacity, memory) {
    // Between the sizes at which the kernels change, needs only grow with the rows.
    for (const int most : {kFewPlainRows, kFewRows, std::numeric_limits<int>::max()}) {
        StepShape shape;
        for (int kind = 0; kind < Rows::kKinds; ++kind)
            shape.rows[kind] = std::min(most, capacity.batch.of(Rows::at(kind)));
        tables.pretend(shape);
        Encoder(*this, nullptr, {}).encode(0, graph.size());
    }
    table_bytes = tables.close();
}

View Resources::supplied(const Node& node) {
    const Rows all{node.rows.of};
    return memory.rows<float>({DeviceMemory::Use::Supplied, all.index()}, capacity.batch.of(all), node.width);
}

void Encoder::encode(NodeId first, NodeId end) {
    for (id_ = first; id_ < end; ++id_) {
        if (count(own_rows()) > 0) std::visit([this](const auto& op) { encode(op); }, node().op);
    }
    flush();
}

View Encoder::view_of(NodeId id) const {
    const MemoryPlan& plan = resources_.plan;
    return {memory_.array<float>({Use::Arena, 0}, plan.arena_size) + plan.places[id].offset, plan.places[id].stride};
}

void Encoder::add(const RowOp& op, int width, Domain domain) {
    if (domain != waiting_domain_ || waiting_.count == RowProgram::kMostOps) flush();
    waiting_domain_ = domain;
    waiting_.rows = count(domain);
    waiting_.widest = std::max(waiting_.widest, width);
    waiting_.ops[waiting_.count++] = op;
}

void Encoder::flush() {
    if (waiting_.count > 0 && queue_ != nullptr) queue_->launch(waiting_);
    waiting_.count = waiting_.widest = 0;
}

void Encoder::launch(const Launch& launch) {
    flush();
    if (queue_ != nullptr) queue_->launch(launch);
}

void Encoder::copy(ConstView x, Field source) { add(row::Copy{x, output(), node().width, node().width, 0, source}); }

void Encoder::copy_matching_rows(int input_index) {
    copy(input(input_index), field({.about = About::IndexAmong, .among = input_node(input_index).rows.index()}));
}

void Encoder::normalize(const op::Norm& norm, ConstView x, View y, int width) {
    add(row::Norm{x, y, width, norm.size, norm.kind == op::Norm::Kind::Layer, norm.epsilon, memory_.constant(norm.gain),
                  memory_.constant(norm.bias)});
}

std::vector<Chain::Link> Encoder::links_of(std::span<const Step> steps, ConstView partner) {
    std::vector<Chain::Link> links;
    for (const Step& step : steps) {
        ConstView operand{memory_.constant(step.constant), 0};
        if (step.reads_value()) operand = step.operand == Step::kPartner ? partner : input(step.operand);
        links.push_back({step.function, false, operand});
    }
    return links;
}

Chain Encoder::chain_of(std::span<const Chain::Link> links) {
    Chain chain{static_cast<int>(links.size())};
    std::ranges::copy(links, chain.links.begin());
    return chain;
}

void Encoder::apply(std::span<const Chain::Link> links, ConstView x, View y, int width, Domain domain) {
    for (; !links.empty(); x = y) {
        const size_t count = std::min<size_t>(links.size(), Chain::kMostLinks);
        add(row::Elementwise{x, y, width, chain_of(links.first(count))}, domain);
        links = links.subspan(count);
    }
}

void Encoder::encode(const op::Supplied& /*op*/) {
    if (!node().inputs.empty()) copy(input(0));
    copy(resources_.supplied(node()), field({About::SuppliedRow}));
}

void Encoder::encode(const op::Lookup& op) {
    const Field index =
        field({.about = About::TableRow, .by = op.by, .label = op.label, .table_rows = rows_of(op.table)});
    add(row::Lookup{memory_.matrix(op.table), index, output(), node().width});
}

void Encoder::encode(const op::Strength& op) {
    add(row::Fill{output(), node().width, field({About::Strengths}) + op.adapter, op.scale});
}

void Encoder::encode(const op::Norm& op) { normalize(op, input(0), output(), node().width); }

void Encoder::encode(const op::Elementwise& op) {
    apply(links_of(op.steps), input(0), output(), node().width, own_rows());
}

void Encoder::encode(const op::Sum& op) { add(row::Sum{input(0), output(), node().width, op.size}); }

void Encoder::encode(const op::Mix& op) {
    add(row::Mix{input(0), input(1), output(), node().width, op.size, input_node(1).width / op.size});
}

void Encoder::encode(const op::Angles& op) {
    add(row::Angles{field({About::Position}), memory_.constant(op.frequencies), op.magnitude, output(), node().width});
}

void Encoder::encode(const op::Sharpness& op) {
    add(row::Sharpness{field({About::Position}), op.growth, op.period, op.offset, output()});
}

void Encoder::encode(const op::Rotate& op) {
    add(row::Rotate{input(0), input(1), output(), node().width, op.head_size, op.pairs,
                    op.pairing == op::Rotate::Pairing::Adjacent});
}

void Encoder::encode(const op::Route& op) {
    const View scores = scratch<float>(Use::ExpertScores, own_rows(), node().width + 2 * op.groups.count);
    add(row::Route{input(0), scores, output(), node().width, op.chosen, op.gating == op::Route::Gating::Sigmoid,
                   op.renormalises, op.follows_logits(), op.groups.count, op.groups.kept, op.groups.judged_by,
                   memory_.constant(op.bias), memory_.constant(op.scales)});
}

void Encoder::encode(const op::Pick& op) {
    add(row::Pick{input(0), output(), node().width, op.size, memory_.constant(op.starts), 0, op.repeats});
}

void Encoder::encode(const op::Join& op) {
    const int turns = op.size > 0 ? input_node(0).width / op.size : 1;
    for (int index = 0, column = 0; index < std::ssize(node().inputs); ++index) {
        const int width = input_node(index).width;
        add(row::Copy{input(index), output().from(0, column), width, width / turns, node().width / turns});
        column += width / turns;
    }
}

void Encoder::encode(const op::MergeSighted& /*op*/) {
    copy(input(0));
    copy_matching_rows(1);
}

void Encoder::encode(const op::Send& op) {
    flush();
    if (queue_ == nullptr) return;
    queue_->copy_rows(bytes_of(channels_[op.channel]), bytes_of(input(0)), sizeof(float) * input_node(0).width,
                      count(own_rows()));
}

void Encoder::encode(const op::Receive& op) {
    flush();
    const View y = output();
    if (queue_ == nullptr) return;
    queue_->copy_rows(bytes_of(y), bytes_of(channels_[op.channel]), sizeof(float) * node().width, count(own_rows()));
}

}  // namespace quern::cuda
