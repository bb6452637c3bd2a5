#include "backend/cuda/self_test.h"

#include <cmath>
#include <numeric>
#include <random>

#include "backend/cuda/launches.h"
#include "backend/cuda/split_backend.h"
#include "base/error.h"
#include "graph/passes.h"
#include "graph/trace.h"
#include "quant/encode.h"
#include "quant/formats.h"
#include "state/state_manager.h"

namespace quern::cuda {

namespace {

constexpr int kWidth = 256;
constexpr int kOutputs = 32;  // of each part
constexpr int kVocabulary = 160;

struct Load {
    int sequences;
    int tokens;
};
/// A prompt, which passes a span of attention; a few tokens; single ones, of which the second is a replay; and as many
/// sequences as take the kernels for prompts into a recording.
constexpr std::array<Load, 5> kSteps{{{1, 130}, {1, 3}, {1, 1}, {1, 1}, {kFewRows + 1, 1}}};
/// The two back ends round activations differently, which accounts for up to a quarter of this.
constexpr double kTolerance = 0.05;

/// Its parts lie side by side, so an error in one is neither passed on to the others nor hidden by them.
class Specimen {
public:
    Specimen() {
        using enum TensorType;
        const Value tokens = lookup(graph_, {matrix(Q8_0, kVocabulary, kWidth)});
        const Value x =
            normalize(tokens, {op::Norm::Kind::Rms, kWidth, 1e-5F, make_constant(random_values(kWidth, 1))});
        const auto product = [&](TensorType type, int rows) {
            return project(x, {matrix(type, rows, kWidth), nullptr});
        };
        std::vector<TensorType> types;
        format::for_each([&]<class Format>(Format) { types.push_back(Format::kType); });
        for (const TensorType type : types) {
            if (can_encode(type)) add(type_name(type) + " product", product(type, kOutputs));
        }
        add("gated product", activate(Function::Silu, product(F16, kOutputs)) * product(BF16, kOutputs));

        const Value turns = angles(graph_, {make_constant(random_values(16, 0.1F))});
        for (const int size : {64, 128, 256}) {
            const Cache cache = declare_cache(graph_, {1, size});
            store(cache, rotate(slice(x, 0, size), turns, {size, 16}), slice(x, kWidth - size, size));
            add(fmt::format("attention with heads of {}", size),
                attend(slice(x, 0, size == 64 ? 2 * size : size), cache, 0.2F));
        }
        for (const int size : {kOutputs, 72}) {
            const auto part = [&](int index) { return slice(x, index * kOutputs, size); };
            add(fmt::format("recurrence with heads of {}", size),
                recur({size, part(0), sigmoid(part(1)), previous(part(2)), part(3)}));
        }

        add("convolution", convolve(x, make_constant(random_values(3 * kWidth, 1))));
        add("state space scan",
            scan(x, sigmoid(x), slice(x, 0, 4), slice(x, 4, 4), make_constant(std::vector(4 * kWidth, -1.0F))));
        const Cache latents = declare_cache(graph_, {.heads = 1, .head_size = 96, .latent = 64});
        store_latent(latents, slice(x, 0, 96));
        add("latent attention",
            project_heads(attend_latent(slice(x, 0, 192), latents, 0.1F),
                          {{{matrix(F16, kOutputs, 64), nullptr}, {matrix(F16, kOutputs, 64), nullptr}}}));

        const Cache index = declare_cache(graph_, {.heads = 1, .head_size = 32, .latent = 32});
        store_latent(index, slice(tokens, 0, 32));
        add("selection of positions", select_positions(tokens, square(slice(tokens, 0, kWidth / 32)), index, kOutputs));

        op::Experts mixture{{}, 2};
        while (mixture.experts.size() < 3)
            mixture.experts.push_back(
                {matrix(Q4_0, kOutputs, kWidth), matrix(F16, kOutputs, kWidth), matrix(F16, kOutputs, kOutputs)});
        // Both back ends decode a table to the same bits, so they choose the same experts.
        add("mixture of experts", experts(x, route(slice(tokens, 0, 3), {2}), mixture));

        graph_.output = join(parts_).node;
    }

    const Graph& graph() const { return graph_; }

    /// Names the first part that differs.
    std::optional<std::string> compare(ConstView found, ConstView expected, int rows) const {
        for (size_t part = 0, first = 0; part < parts_.size(); first += parts_[part++].width()) {
            double error = 0;
            double size = 0;
            for (int row = 0; row < rows; ++row) {
                for (size_t i = first; i < first + parts_[part].width(); ++i) {
                    error += std::pow(found.row(row)[i] - expected.row(row)[i], 2);
                    size += std::pow(expected.row(row)[i], 2);
                }
            }
            if (!(std::sqrt(error / size) < kTolerance))
                return fmt::format("its {} differs from the CPU's in a step of {} tokens", names_[part], rows);
        }
        return std::nullopt;
    }

private:
    std::vector<float> random_values(int count, float size) {
        std::vector<float> values(count);
        for (float& value : values) value = size * (static_cast<float>(random_() % 2048) / 1024 - 1);
        return values;
    }

    Matrix matrix(TensorType type, int rows, int columns) {
        auto bytes = std::make_shared<std::vector<std::byte>>(rows * row_bytes(type, columns));
        encode(type, random_values(rows * columns, 0.2F), bytes->data());
        Tensor tensor;
        tensor.type = type;
        tensor.shape = {rows, columns};
        tensor.bytes = *bytes;
        tensor.memory = std::move(bytes);
        return make_matrix(std::move(tensor));
    }

    void add(std::string name, Value part) {
        names_.push_back(std::move(name));
        parts_.push_back(part);
    }

    std::minstd_rand random_;
    Graph graph_;
    std::vector<std::string> names_;
    std::vector<Value> parts_;
};

std::optional<std::string> run_both(const std::shared_ptr<const Gpu>& gpu) {
    const Specimen specimen;
    const Graph graph = fuse(prune_rows(specimen.graph()));
    const BatchLimits limits{kSteps.front().tokens, kSteps.front().tokens};
    Capacity capacity{limits, StateLayout::of(graph, {limits, kVocabulary, kSteps.back().sequences})};
    capacity.kv_type.keys = TensorType::Q8_0;
    const auto on_cpu = make_cpu_backend(graph, capacity, {});
    const auto on_gpu = make_split_backend(graph, {{gpu}, std::vector(graph.size(), 1)}, capacity, {});

    std::vector<Token> vocabulary(kVocabulary);
    std::iota(vocabulary.begin(), vocabulary.end(), 0);
    std::span<const Token> unused = vocabulary;
    StateManager state(capacity.state);
    std::vector<Sequence> sequences;
    sequences.emplace_back(state);
    for (const auto [count, tokens] : kSteps) {
        while (std::ssize(sequences) < count) sequences.push_back(sequences.front().fork());
        std::vector<StateManager::Growth> growths;
        growths.reserve(count);
        for (Sequence& sequence : sequences) growths.push_back({&sequence, tokens});
        const bool has_room = state.reserve(growths);
        QUERN_ASSERT(has_room);
        Batch batch(state.layout());
        for (int i = 0; i < count; ++i) batch.add(sequences[i], unused.subspan(i * tokens, tokens), tokens);
        if (auto fault = specimen.compare(on_gpu->run(batch), on_cpu->run(batch), count * tokens)) return fault;
        for (int i = 0; i < count; ++i) sequences[i].commit(unused.subspan(i * tokens, tokens));
        unused = unused.subspan(count * tokens);
    }
    return std::nullopt;
}

}  // namespace

std::optional<std::string> self_test(const std::shared_ptr<const Gpu>& gpu) {
    try {
        return run_both(gpu);
    } catch (const Error& error) {
        const std::string_view message = error.what();
        return std::string(message.substr(0, message.rfind("; ")));  // the remedy is the caller's
    }
}

}  // namespace quern::cuda
