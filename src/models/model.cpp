#include "models/model.h"

#include <algorithm>

#include "base/error.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern {

namespace {

[[noreturn]] void fail_unknown_family(const std::string& name) {
    const auto first_of = [](std::string_view architecture) {
        return std::ranges::find(models::kFamilies, architecture, [](const auto& family) { return family.name.gguf; });
    };
    std::string known;
    for (const models::Family& family : models::kFamilies) {
        known += fmt::format("{}{}", known.empty() ? "" : ", ",
                             &family == first_of(family.name.gguf) ? family.name.gguf : family.name.hf);
    }
    fail("the model family {} is not supported; use a model of one of these: {}", quote(name), known);
}

const models::Family& find_family(const Checkpoint& checkpoint) {
    const std::string name = checkpoint.family();
    for (const models::Family& family : models::kFamilies) {
        if (!name.empty() && std::ranges::count(family.name.spellings(checkpoint.format), name) > 0) return family;
    }
    fail_unknown_family(name);
}

/// The size of the smallest table that `index` selects from.
int smallest_table(const Graph& graph, op::Lookup::By index) {
    int rows = Config::kLargestSize;
    for (const Node& node : graph.nodes) {
        const auto* lookup = std::get_if<op::Lookup>(&node.op);
        if (lookup != nullptr && lookup->by == index && !lookup->first_row_for_rest)
            rows = std::min(rows, rows_of(lookup->table));
    }
    return rows;
}

}  // namespace

void check_family(const std::string& name) {
    const auto answers = [&](const models::Family& family) {
        return family.name.gguf == name ||
               std::ranges::count(family.name.spellings(Checkpoint::Format::Safetensors), name) > 0;
    };
    if (name.empty() || std::ranges::none_of(models::kFamilies, answers)) fail_unknown_family(name);
}

Model Model::trace(const Checkpoint& checkpoint) {
    if (checkpoint.settings.find<std::string>("general.type") == "projector")
        fail("{} is only a vision tower; name its model, and pass this file with --mmproj", checkpoint.path.string());
    const models::Family& family = find_family(checkpoint);
    Model model;
    model.transcript.format = checkpoint.format;
    model.transcript.architecture = family.name.gguf;
    const Config config = Config(checkpoint, &model.transcript).section({"", "text_config|"});
    const Weights weights(checkpoint, &model.transcript);
    model.graph.output = family.trace(model.graph, config, weights).node;
    weights.ignore({"output_extra.weight", ""});  // a second copy of the head, which ik_llama.cpp can add
    weights.check_all_used();
    if (family.senses != nullptr) model.senses = family.senses(config, weights);
    // Length costs a recurrent model nothing, whatever it was trained for.
    constexpr int kRecurrentContext = 1 << 20;
    model.context = model.graph.caches.empty() ? kRecurrentContext : config.size(keys::kContext);
    config.in_gguf(keys::kContext.gguf, model.context);
    model.embedding_width = config.size(keys::kWidth);
    model.position_limit = smallest_table(model.graph, op::Lookup::By::Position);
    model.input_tokens = smallest_table(model.graph, op::Lookup::By::TokenId);
    return model;
}

}  // namespace quern
