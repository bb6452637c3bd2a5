#include "models/model.h"

#include <algorithm>

#include "base/error.h"
#include "layers/keys.h"
#include "layers/ranking.h"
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
                             &family == first_of(family.name.gguf) ? family.name.preferred_gguf() : family.name.hf);
    }
    fail("the model family {} is not supported; use a model of one of these: {}", quote(name), known);
}

bool answers_to(const auto& family, Checkpoint::Format format, const std::string& name) {
    return !name.empty() && std::ranges::count(family.name.spellings(format), name) > 0;
}

const models::AssistantFamily* find_assistant(const Checkpoint& checkpoint) {
    const auto* found = std::ranges::find_if(models::kAssistants, [&](const models::AssistantFamily& family) {
        return answers_to(family, checkpoint.format, checkpoint.family());
    });
    return found != models::kAssistants.end() ? found : nullptr;
}

bool has_class(const Checkpoint& checkpoint, std::string_view name) {
    constexpr const char* kClasses = "architectures";
    return name.empty() || checkpoint.format == Checkpoint::Format::Gguf ||
           (checkpoint.settings.has(kClasses) && std::ranges::count(checkpoint.settings.strings(kClasses), name) > 0);
}

/// A folder of an unknown kind may still hold a known text model.
const models::Family& find_family(const Checkpoint& checkpoint) {
    const std::string text_type = checkpoint.settings.find<std::string>("text_config.model_type").value_or("");
    for (const std::string& name : {checkpoint.family(), text_type}) {
        for (const models::Family& family : models::kFamilies) {
            if (answers_to(family, checkpoint.format, name) && has_class(checkpoint, family.folder_class))
                return family;
        }
    }
    fail_unknown_family(checkpoint.family());
}

/// A folder's settings alone, with the family's defaults for those that it leaves out.
std::optional<Checkpoint> with_defaults(const Checkpoint& checkpoint, const models::Family& family) {
    if (family.defaults == nullptr || checkpoint.format == Checkpoint::Format::Gguf) return std::nullopt;
    Checkpoint filled;
    filled.format = checkpoint.format;
    filled.path = checkpoint.path;
    filled.settings = checkpoint.settings;
    const std::string section = checkpoint.settings.section("text_config.").entries().empty() ? "" : "text_config.";
    const Metadata defaults = Metadata::from_json_text(family.defaults(), "");
    for (const auto& [key, value] : defaults.entries()) {
        if (!filled.settings.entries().contains(section + key)) filled.settings.set(section + key, value);
    }
    return filled;
}

/// Returns whether there are any.
bool pass_over_towers(const Weights& root) {
    bool found = false;
    for (const Weights& parent : {root, root.at({"", "model"})}) {
        for (const char* tower : {"v", "a", "mm", "vision_tower", "vision_model", "visual", "audio_tower",
                                  "embed_vision", "embed_audio", "multi_modal_projector"}) {
            if (parent.at(tower).is_empty()) continue;
            parent.at(tower).ignore_all();
            found = true;
        }
    }
    return found;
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

/// A model that is made for embedding or ranking gives nothing else.
void read_pooling(Model& model, const Config& config, const Weights& root) {
    Graph& graph = model.graph;
    const std::optional<Pooling> stated = Pooling::stated(config);
    if (!stated && !graph.is_encoder()) return;
    if (std::ranges::count(graph.caches, CacheSpec::Of::Image, &CacheSpec::of) > 0)
        fail("a model with cross-attention cannot embed or rank; use its encoder or its text model alone");
    // llama.cpp's converter leaves it to the user to say that a model ranks.
    const bool has_ranking_head = root.has({"cls.weight|cls.output.weight", ""});
    model.pooling = stated.value_or(Pooling{has_ranking_head ? Pooling::Kind::Rank : Pooling::Kind::Mean});
    if (model.pooling.kind == Pooling::Kind::Rank)
        graph.features = relevance(config, root, {&graph, graph.features}).node;
    graph.output = graph.features;
    model.feature_width = graph.nodes[graph.output].width;
}

}  // namespace

void Model::add_features(bool keeps_logits) {
    if (feature_width > 0 || senses.source) return;
    const Value features{&graph, graph.features};
    feature_width = features.width();
    graph.output = keeps_logits ? join({{&graph, graph.output}, features}).node : features.node;
}

void Model::leave_out_tower() {
    senses.require_vision();
    const auto stores_image = [&](const Node& node) {
        return std::holds_alternative<op::Store>(node.op) && graph.caches[cache_of(node.op)].of == CacheSpec::Of::Image;
    };
    NodeId values = std::ranges::find_if(graph.nodes, stores_image)->inputs.back();
    while (!std::holds_alternative<op::Linear>(graph.nodes[values].op)) values = graph.nodes[values].inputs.front();
    // The last of these is the tower's result. Nothing then reads the others.
    for (Node& node : std::span(graph.nodes).first(graph.nodes[values].inputs.front() + 1)) {
        if (node.rows.of == Rows::Of::Patches) node = {op::Supplied{}, {}, node.width, node.rows};
    }
    for (CacheSpec& cache : graph.caches) cache.heads = cache.of == CacheSpec::Of::Tower ? 0 : cache.heads;
}

void Model::take_assistant(const Checkpoint& checkpoint) {
    Graph assistant{.nodes = {}, .caches = graph.caches, .slots = {}};
    const Weights weights(checkpoint);
    assistant.output = find_assistant(checkpoint)->trace(assistant, Config(checkpoint), weights, graph).node;
    weights.check_all_used();
    graph.predictor = std::make_shared<const Graph>(std::move(assistant));
}

bool is_assistant(const Checkpoint& checkpoint) { return find_assistant(checkpoint) != nullptr; }

void check_family(const std::string& name) {
    const auto answers = [&](const auto& family) {
        return answers_to(family, Checkpoint::Format::Gguf, name) ||
               answers_to(family, Checkpoint::Format::Safetensors, name);
    };
    if (std::ranges::none_of(models::kFamilies, answers) && std::ranges::none_of(models::kAssistants, answers))
        fail_unknown_family(name);
}

Model Model::trace(const Checkpoint& checkpoint) {
    if (checkpoint.settings.find<std::string>("general.type") == "projector")
        fail("{} is only a vision tower; name its model, and pass this file with --mmproj", checkpoint.path.string());
    if (is_assistant(checkpoint))
        fail("{} only drafts for another model; name that model, and pass this with --draft", checkpoint.path.string());
    const models::Family& family = find_family(checkpoint);
    Model model;
    model.transcript.format = checkpoint.format;
    model.transcript.architecture = family.name.preferred_gguf();
    const std::optional<Checkpoint> filled = with_defaults(checkpoint, family);
    const Config config = Config(filled ? *filled : checkpoint, &model.transcript).section({"", "text_config|"});
    const Weights weights(checkpoint, &model.transcript);
    model.graph.output = family.trace(model.graph, config, weights).node;
    read_pooling(model, config, weights);
    weights.ignore({"output_extra.weight", ""});  // ik_llama.cpp's head for a predictor
    if (family.senses == nullptr && !checkpoint.make_tensor && pass_over_towers(weights)) {
        model.senses.why_no_images = "quern runs only its text model; use Llama 3.2 Vision for images";
        model.senses.why_no_audio = "quern runs only its text model; give it a transcript";
    }
    weights.check_all_used();
    if (family.senses != nullptr) model.senses = family.senses(config, weights);
    // Length costs a recurrent model nothing, whatever it was trained for.
    constexpr int kRecurrentContext = 1 << 20;
    model.position_limit = smallest_table(model.graph, op::Lookup::By::Position);
    model.context =
        model.graph.caches.empty() ? kRecurrentContext : std::min(config.size(keys::kContext), model.position_limit);
    config.in_gguf(keys::kContext.gguf, model.context);
    model.embedding_width = config.size(keys::kWidth);
    model.input_tokens = model.senses.source.value_or(smallest_table(model.graph, op::Lookup::By::TokenId));
    return model;
}

}  // namespace quern
