#pragma once

#include "backend/cuda/device_state.h"
#include "backend/cuda/step_tables.h"
#include "backend/share.h"
#include "base/rounding.h"

namespace quern::cuda {

/// One share's graph, and where all that it works on lies.
struct Resources {
    /// Finds what the largest steps need, and allocates none of it.
    Resources(Graph share, Capacity room, Gpu::Facts facts);
    Resources(const Resources&) = delete;
    Resources& operator=(const Resources&) = delete;

    /// Rows of the vectors that come with tokens, or with patches, by origin.
    View supplied(const Node& node);

    const Graph graph;
    const Capacity capacity;
    const Gpu::Facts gpu;
    const MemoryPlan plan;
    DeviceMemory memory;
    DeviceState state;
    StepTables tables;
    size_t table_bytes = 0;
};

/// Turns nodes into launches, for a step of the shape that the tables have.
class Encoder {
public:
    /// Without a queue, it only asks for the memory that it would use.
    Encoder(Resources& resources, Queue* queue, std::span<const View> channels)
        : resources_(resources), memory_(resources.memory), queue_(queue), channels_(channels) {}

    void encode(NodeId first, NodeId end);

private:
    using About = StepTables::Question::About;
    using Use = DeviceMemory::Use;

    /// A node's rows, or `visits` of them for each.
    struct Domain {
        bool operator==(const Domain&) const = default;

        Rows kind;
        int visits = 1;
    };

    /// How a matrix is multiplied.
    enum class Method { Direct, Tiled, Cublas };

    // encoder.cpp
    void encode(const op::Supplied& op);
    void encode(const op::Lookup& op);
    void encode(const op::Strength& op);
    void encode(const op::Norm& op);
    void encode(const op::Elementwise& op);
    void encode(const op::Sum& op);
    void encode(const op::Mix& op);
    void encode(const op::Angles& op);
    void encode(const op::Sharpness& op);
    void encode(const op::Rotate& op);
    void encode(const op::Route& op);
    void encode(const op::Slice& /*op*/) {}  // the memory plan has dealt with it
    void encode(const op::Pick& op);
    void encode(const op::Join& op);
    void encode(const op::KeepWanted& /*op*/) { copy_matching_rows(0); }
    void encode(const op::KeepSighted& /*op*/) { copy_matching_rows(0); }
    void encode(const op::MergeSighted& op);
    void encode(const op::Send& op);
    void encode(const op::Receive& op);

    void copy(ConstView x, Field source = {});
    void copy_matching_rows(int input_index);
    void normalize(const op::Norm& norm, ConstView x, View y, int width);
    /// A step that reads the partner gets `partner`.
    std::vector<Chain::Link> links_of(std::span<const Step> steps, ConstView partner = {});
    static Chain chain_of(std::span<const Chain::Link> links);
    void apply(std::span<const Chain::Link> links, ConstView x, View y, int width, Domain domain);

    // encode_products.cpp
    void encode(const op::Linear& op);
    void encode(const op::HeadLinear& op);
    void encode(const op::Experts& op);

    Method method_for(TensorType type, bool is_expert) const;
    void prepare(ConstView x, int width, TensorType type, Method method, Domain domain, Activations& forms);
    /// Returns what is still to be done to the result.
    std::vector<Chain::Link> multiply(const DirectProduct::Part& part, const Activations& x);
    void multiply_in_cublas(const DirectProduct::Part& part, const Activations& x);
    TiledProduct group_visits(ConstView weights, int expert_count, int chosen);
    void multiply_experts(std::span<const DeviceMemory::ExpertTable> tables, ConstView x, int width, Domain from,
                          View y, TiledProduct grouped, int chosen);

    // encode_state.cpp
    void encode(const op::Store& op);
    void encode(const op::Attend& op);
    void encode(const op::AttendLatent& op);
    void encode(const op::Select& op);
    void encode(const op::Previous& op);
    void encode(const op::Convolve& op);
    void encode(const op::Scan& op);
    void encode(const op::Recur& op);

    ConstView rotated(ConstView x, int width, int size);
    /// Of the queries in input 0, into the output.
    Attention attention_over(int cache);
    void attend(Attention attention, int cache);
    void attend_by_spans(const Attention& attention);
    Slots slots(int slot);

    // Of the node in hand.
    const Node& node() const { return resources_.graph.nodes[id_]; }
    const Node& input_node(int index) const { return resources_.graph.nodes[node().inputs[index]]; }
    View view_of(NodeId id) const;
    View output() const { return view_of(id_); }
    ConstView input(int index) const { return view_of(node().inputs[index]); }
    Domain own_rows() const { return {node().rows}; }
    int count(Domain domain) const { return resources_.tables.shape().rows[domain.kind.index()] * domain.visits; }
    Field field(StepTables::Question question) const { return resources_.tables.field(node().rows, question); }
    /// An F32 cache is how a user asks for full precision.
    bool wants_full_precision() const { return resources_.capacity.kv_type.keys == TensorType::F32; }

    static DeviceMemory::Key key(Use use, Domain domain) {
        return {use, 2 * domain.visits + (domain.kind.of == Rows::Of::Patches ? 1 : 0)};
    }
    /// It lasts until the next node. Rows are padded to whole runs.
    template <class T>
    RowsView<T> scratch(Use use, Domain domain, int width) {
        return memory_.rows<T>(key(use, domain), count(domain), round_up(width, kRun));
    }

    /// Row ops wait, to be launched together.
    template <class Op>
    void add(const Op& op, Domain domain) {
        add(RowOp(op), op.width, domain);
    }
    template <class Op>
    void add(const Op& op) {
        add(op, own_rows());
    }
    void add(const RowOp& op, int width, Domain domain);
    void launch(const Launch& launch);
    void flush();

    Resources& resources_;
    DeviceMemory& memory_;
    Queue* queue_;
    std::span<const View> channels_;
    NodeId id_ = 0;
    RowProgram waiting_;
    Domain waiting_domain_;
};

}  // namespace quern::cuda
