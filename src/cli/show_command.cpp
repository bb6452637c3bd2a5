// Describes a model, and where it would run.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "backend/cuda/gpu.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/open_model.h"
#include "cli/plan_text.h"
#include "cli/terminal.h"
#include "engine/model_defaults.h"

namespace quern::cli {

namespace {

void print_row(std::string_view label, std::string_view value) { print(fmt::format("{:<12}{}\n", label, value)); }

/// A part that cannot be used is described by the reason, so that the rest still shows.
template <class Describe>
void print_part(std::string_view label, Describe describe) {
    try {
        print_row(label, describe());
    } catch (const Error& error) {
        print_row(label, error.what());
    }
}

void describe_tensors(const TensorMap& tensors) {
    double parameters = 0;
    uint64_t bytes = 0;
    std::map<std::string, int> counts;
    for (const auto& [name, tensor] : tensors) {
        parameters += static_cast<double>(tensor.elements());
        bytes += stored_bytes(tensor);
        ++counts[tensor.is_runnable() ? tensor.type_name : quote(tensor.type_name)];
    }
    std::vector<std::string> types;
    types.reserve(counts.size());
    for (const auto& [type, count] : counts) types.push_back(fmt::format("{} {}", count, type));
    print_row("parameters", parameters >= 1e9 ? fmt::format("{:.2f} B", parameters / 1e9)
                                              : fmt::format("{:.1f} M", parameters / 1e6));
    print_row("tensors", fmt::format("{}", fmt::join(types, ", ")));
    if (std::ranges::all_of(tensors, [](const auto& entry) { return entry.second.is_runnable(); }))
        print_row("size", format_bytes(bytes));
}

std::string describe_sampling(const SamplingOptions& o) {
    return fmt::format("temperature {}, top-k {}, top-p {}, min-p {}, repeat penalty {}", o.temperature, o.top_k,
                       o.top_p, o.min_p, o.repeat_penalty);
}

std::string describe_pooling(const Model& model) {
    using enum Pooling::Kind;
    const auto [kind, normalizes] = model.pooling;
    if (kind == Rank) return "ranks texts";
    const char* token = kind == First ? "first token" : "last token";
    return fmt::format("embeds in {} dimensions by the {}{}", model.feature_width, kind == Mean ? "mean" : token,
                       normalizes ? ", normalised" : "");
}

std::string describe_model(const Checkpoint& checkpoint, const Model& model) {
    uint64_t for_each_token = 0;
    uint64_t for_each_sequence = 0;  // in windows and slots
    for (const CacheSpec& cache : model.graph.caches) {
        if (cache.of != CacheSpec::Of::Sequence) continue;
        const uint64_t bytes = (cache.latent > 0 ? 1 : 2) * row_bytes(TensorType::F16, cache.heads * cache.head_size);
        if (cache.window == 0) for_each_token += bytes;
        for_each_sequence += bytes * cache.window;
    }
    for (const SlotSpec& slot : model.graph.slots)
        for_each_sequence += sizeof(float) * slot.heads * slot.rows * slot.columns;
    std::string text = fmt::format("{}, context {}, ", checkpoint.family(), model.context);
    if (model.vocabulary() == 0) return text + describe_pooling(model);
    text += fmt::format("vocabulary {}", model.vocabulary());
    if (for_each_token > 0) text += fmt::format(", {} of KV cache per token", format_bytes(for_each_token));
    if (for_each_sequence > 0) text += fmt::format(", {} of fixed state", format_bytes(for_each_sequence));
    if (model.graph.predictor) text += ", has a prediction layer";
    return model.senses.vision ? text + ", takes images" : text;
}

/// What `run` would do with the same flags, at this moment.
void describe_plan(const Checkpoint& checkpoint, const Arguments& arguments) {
    EngineOptions options = arguments.engine_on_devices();
    std::optional<EnginePlan> plan;
    print_part("plan", [&] {
        Model model = arguments.adapters.trace(checkpoint);
        options.draft = arguments.draft.apply(model, checkpoint);
        plan.emplace(model, options);
        return fmt::format("context {}, {}", plan->context(), devices_of(*plan));
    });
    if (plan && plan->expert_cache_bytes() > 0) print_row("", describe_expert_cache(*plan));
    if (!plan || !plan->fit()) return;
    const Fit& fit = *plan->fit();
    for (int device = 0; device < fit.placement.device_count(); ++device) {
        if (!fit.placement.uses(device)) continue;
        const Footprint& footprint = fit.footprints[device];
        print_row("  " + fit.placement.name(device), fit.contents[device]);
        print_row("", fmt::format("{} of weights, {} of state, {} to work in", format_bytes(footprint.weights),
                                  format_bytes(footprint.state_bytes()), format_bytes(footprint.working)));
        if (device != Placement::kCpu)
            print_row("", fmt::format("{}, with room for {}", fit.placement.gpu(device).facts().model,
                                      format_bytes(fit.rooms[device])));
    }
}

void show(const Arguments& arguments) {
    const Checkpoint checkpoint = open_as_run(arguments);
    print_row("path", checkpoint.path.string());
    print_row("format", checkpoint.format == Checkpoint::Format::Gguf ? "GGUF" : "safetensors");
    bool can_run = false;
    bool generates = true;
    print_part("model", [&] {
        const Model model = Model::trace(checkpoint);
        can_run = true;
        generates = model.vocabulary() > 0;
        return describe_model(checkpoint, model);
    });
    if (!checkpoint.tensors.empty()) describe_tensors(checkpoint.tensors);
    std::optional<Tokenizer> tokenizer;
    print_part("tokenizer",
               [&] { return fmt::format("{} tokens", tokenizer.emplace(load_tokenizer(checkpoint)).size()); });
    if (tokenizer && generates) {
        print_part("template", [&] {
            load_chat_template(checkpoint, *tokenizer, "");
            return "yes";
        });
    }
    if (generates) print_part("sampling", [&] { return describe_sampling(default_sampling(checkpoint)); });
    if (can_run) describe_plan(checkpoint, arguments);
}

}  // namespace

Command declare_show(Flags& flags, Arguments& arguments) {
    flags.text("--mmproj", "FILE", arguments.projector, "The vision tower, if it has a file of its own");
    add_quant_flags(flags, arguments);
    add_engine_flags(flags, arguments);
    return show;
}

}  // namespace quern::cli
