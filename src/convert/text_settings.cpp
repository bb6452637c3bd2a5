#include "convert/text_settings.h"

#include <algorithm>

#include "chat/template_sources.h"
#include "engine/model_defaults.h"
#include "tokenizer/to_gguf.h"

namespace quern {

namespace {

void add_templates(const std::filesystem::path& folder, Metadata& settings) {
    std::vector<std::string> other_names;
    for (const auto& [name, source] : templates_in_folder(folder)) {
        settings.set(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name, source.text);
        if (name != "default") other_names.push_back(name);
    }
    if (!other_names.empty()) settings.set("tokenizer.chat_templates", other_names);
}

/// Those that the tokenizer does not already imply.
void add_end_tokens(const Checkpoint& folder, Metadata& settings) {
    const Tokenizer written = Tokenizer::from_gguf(settings);
    std::vector<int64_t> others;
    for (const Token token : end_tokens(folder, written)) {
        const bool is_new = std::ranges::count(written.end_tokens(), token) + std::ranges::count(others, token) == 0;
        if (is_new && token >= 0 && token < written.size()) others.push_back(token);
    }
    // llama.cpp reads the first two keys, and Ollama the third.
    if (!others.empty()) settings.set("tokenizer.ggml.eot_token_id", others[0]);
    if (others.size() > 1) settings.set("tokenizer.ggml.eom_token_id", others[1]);
    if (!others.empty()) settings.set("tokenizer.ggml.eos_token_ids", others);
}

/// Those that differ from what a file without them gets.
void add_sampling(const Checkpoint& folder, int context, Metadata& settings) {
    SamplingOptions own = default_sampling(folder);
    // llama.cpp would read this one as no window at all.
    if (own.penalty_window == SamplingOptions::kWholeContext) own.penalty_window = context;
    const SamplingOptions usual = default_sampling(Checkpoint());
    const auto add = [&]<class T>(const char* key, T SamplingOptions::*option) {
        using Stored = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
        if (own.*option != usual.*option) settings.set(std::string("general.sampling.") + key, Stored{own.*option});
    };
    add("temp", &SamplingOptions::temperature);
    add("top_k", &SamplingOptions::top_k);
    add("top_p", &SamplingOptions::top_p);
    add("min_p", &SamplingOptions::min_p);
    add("penalty_repeat", &SamplingOptions::repeat_penalty);
    add("penalty_last_n", &SamplingOptions::penalty_window);
}

/// llama.cpp reads this from the tokenizer's keys, and not from the table.
void add_count_of_texts(const Model& model, Metadata& settings) {
    for (const Node& node : model.graph.nodes) {
        const auto* lookup = std::get_if<op::Lookup>(&node.op);
        if (lookup != nullptr && lookup->by == op::Lookup::By::Text)
            settings.set("tokenizer.ggml.token_type_count", lookup->table->rows());
    }
}

}  // namespace

std::vector<std::string> add_text_settings(Checkpoint& gguf, const Model& model) {
    const Checkpoint folder = Checkpoint::open_settings(gguf.path);
    std::vector<std::string> warnings = tokenizer_to_gguf(gguf.path, model.input_tokens, gguf.settings);
    if (Tokenizer::present_in(gguf.settings)) add_end_tokens(folder, gguf.settings);
    add_count_of_texts(model, gguf.settings);
    add_templates(gguf.path, gguf.settings);
    add_sampling(folder, model.context, gguf.settings);
    return warnings;
}

}  // namespace quern
