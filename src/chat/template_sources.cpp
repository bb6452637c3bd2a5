#include "chat/template_sources.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/byte_order_mark.h"
#include "base/error.h"
#include "base/files.h"
#include "base/mapping.h"
#include "chat/builtin_templates.h"
#include "checkpoint/metadata.h"
#include "tokenizer/world.h"

namespace quern {

namespace {

namespace fs = std::filesystem;

/// Also true of a pipe, so that `--chat-template <(...)` works. False of a name too long to be a path.
bool is_readable_file(const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path, ignored) && !fs::is_directory(path, ignored);
}

TemplateSource builtin_source(const BuiltinTemplate& builtin) {
    return {fmt::format("the built-in chat template {}", builtin.name), builtin.source()};
}

std::string origin_of(const std::string& name, const std::string& file) {
    return fmt::format("the chat template {}in {}", name == "default" ? "" : quote(name) + " ", file);
}

TemplateSources only_builtin(std::string_view name) {
    return {{"default", builtin_source(*find_builtin_template(name))}};
}

/// Version 7 of Mistral's format gave system messages control tokens of their own. Later ones differ only over tools.
TemplateSources tekken_templates(bool has_system_tokens) {
    return only_builtin(has_system_tokens ? "mistral-v7-tekken" : "mistral-v3-tekken");
}

TemplateSources implied_templates(const Metadata& gguf) {
    if (gguf.find<std::string>("tokenizer.ggml.model") == "rwkv") return only_builtin("rwkv-world");
    if (gguf.has(gguf.find<std::string>("general.architecture").value_or("") + ".decoder_start_token_id"))
        return only_builtin("plain");
    if (!gguf.has("tokenizer.ggml.tokens")) return {};
    const std::vector<std::string>& tokens = gguf.strings("tokenizer.ggml.tokens");
    const auto has = [&](std::string_view token) { return std::ranges::find(tokens, token) != tokens.end(); };
    if (gguf.find<std::string>("tokenizer.ggml.pre") == "tekken" && has("[INST]") && has("[/INST]")) {
        return tekken_templates(has("[SYSTEM_PROMPT]"));
    }

    // Base models have a format's tokens too, but tuning for chat makes its end of turn an EOS.
    for (const int64_t id :
         gguf.find<std::vector<int64_t>>("tokenizer.ggml.eos_token_ids").value_or(std::vector<int64_t>{})) {
        if (id >= 0 && id < std::ssize(tokens) && tokens[id] == "<end_of_turn>") return only_builtin("gemma");
    }
    const int64_t eos = gguf.find<int64_t>("tokenizer.ggml.eos_token_id").value_or(-1);
    if (eos < 0 || eos >= std::ssize(tokens)) return {};
    if (tokens[eos] == "<|im_end|>" && has("<|im_start|>") && !has("<|im_sep|>")) return only_builtin("chatml");
    if (tokens[eos] == "<|eot_id|>" && has("<|start_header_id|>")) return only_builtin("llama3");
    if (tokens[eos] == "<seed:eos>") return only_builtin("seed_oss");
    return {};
}

/// Reads `config.version`, such as "v7". The file is some 15 MB of vocabulary, too much to parse for one number, and
/// holds no other key of this name whose value starts with "v".
int tekken_version(const fs::path& path) {
    const Mapping file = Mapping::of_file(path);
    const std::string_view json(reinterpret_cast<const char*>(file.data()), file.bytes().size());
    constexpr std::string_view kKey = "\"version\"";
    for (size_t key = json.find(kKey); key != json.npos; key = json.find(kKey, key + 1)) {
        const size_t value = std::min(json.find_first_not_of(": \t\r\n", key + kKey.size()), json.size());
        if (!json.substr(value).starts_with("\"v")) continue;
        int version = 0;
        std::from_chars(json.data() + value + 2, json.data() + json.size(), version);
        if (version > 0) return version;
    }
    fail("{} names no version; fetch it again", path.string());
}

TemplateSources templates_in_jinja_files(const fs::path& folder) {
    TemplateSources sources;
    if (is_readable_file(folder / "chat_template.jinja")) {
        sources["default"] = read_template_file(folder / "chat_template.jinja");
    }
    std::error_code absent;
    for (const fs::path& path : fs::directory_iterator(folder / "additional_chat_templates", absent)) {
        if (path.extension() == ".jinja") sources[path.stem()] = read_template_file(path);
    }
    return sources;
}

TemplateSources templates_in_json(const fs::path& path) {
    if (!is_readable_file(path)) return {};
    const Json entry = read_json_object(path).value("chat_template", Json());
    TemplateSources sources;
    const auto add = [&](const Json& name, const Json& text) {
        if (!name.is_string() || !text.is_string()) {
            fail("{}: chat_template should be text or a list of named templates; correct the file or fetch it again",
                 path.string());
        }
        if (!text.get_ref<const std::string&>().empty()) sources[name] = {origin_of(name, path.string()), text};
    };
    if (entry.is_array()) {
        const auto field = [](const Json& item, const char* key) { return item.contains(key) ? item[key] : Json(); };
        for (const Json& item : entry) add(field(item, "name"), field(item, "template"));
    } else if (entry.is_object()) {
        for (const auto& [name, text] : entry.get_ref<const Json::object_t&>()) add(name, text);
    } else if (!entry.is_null()) {
        add("default", entry);
    }
    return sources;
}

bool holds_encoder_and_decoder(const fs::path& folder) {
    const fs::path config = folder / "config.json";
    return is_readable_file(config) &&
           Metadata::from_json_file(config).find<bool>("is_encoder_decoder").value_or(false);
}

}  // namespace

bool has_jinja_tags(std::string_view text) { return text.find("{{") != text.npos || text.find("{%") != text.npos; }

TemplateSources templates_in_gguf(const Metadata& gguf) {
    const std::string main_key = "tokenizer.chat_template";
    TemplateSources sources;
    for (const auto& [key, value] : gguf.entries()) {
        if (key != main_key && !key.starts_with(main_key + ".")) continue;
        const std::string name = key == main_key ? "default" : key.substr(main_key.size() + 1);
        const std::string text = gguf.get<std::string>(key);
        if (const BuiltinTemplate* builtin = find_builtin_template(text)) {
            sources[name] = builtin_source(*builtin);
        } else if (!text.empty()) {
            sources[name] = {origin_of(name, gguf.origin()), text};
        }
    }
    return sources.empty() ? implied_templates(gguf) : sources;
}

TemplateSources templates_in_folder(const fs::path& folder) {
    // As in transformers, the first place that has any template hides the others. Only its processors read
    // chat_template.json, which they prefer to the tokenizer's.
    TemplateSources sources = templates_in_jinja_files(folder);
    if (sources.empty()) sources = templates_in_json(folder / "chat_template.json");
    if (sources.empty()) sources = templates_in_json(folder / "tokenizer_config.json");
    if (sources.empty() && is_readable_file(folder / "tekken.json")) {
        sources = tekken_templates(tekken_version(folder / "tekken.json") >= 7);
    }
    if (sources.empty() && is_readable_file(folder / tokenizer::kWorldVocabularyFile))
        return only_builtin("rwkv-world");
    if (sources.empty() && holds_encoder_and_decoder(folder)) return only_builtin("plain");
    return sources;
}

TemplateSource read_template_file(const fs::path& path) {
    const std::string text = read_file(path);
    return {origin_of("default", path.string()), std::string(without_byte_order_mark(text, path.string()))};
}

TemplateSource choose_template(const std::string& choice, const TemplateSources& own) {
    if (const auto named = own.find(choice); named != own.end()) return named->second;
    if (const BuiltinTemplate* builtin = find_builtin_template(choice)) return builtin_source(*builtin);
    if (is_readable_file(choice)) return read_template_file(choice);
    constexpr const char* kOrigin = "the text of --chat-template";
    if (has_jinja_tags(choice)) return {kOrigin, std::string(without_byte_order_mark(choice, kOrigin))};
    fail("--chat-template {} is not a template's name, a file or Jinja text; the names are {}", quote(choice),
         list_template_names(own));
}

std::string list_template_names(const TemplateSources& own) {
    std::string names;
    for (const auto& [name, source] : own) names += quote(name) + ", ";
    for (const BuiltinTemplate& builtin : builtin_templates()) {
        if (!own.contains(std::string(builtin.name))) names += quote(builtin.name) + ", ";
    }
    return names.substr(0, names.size() - 2);
}

}  // namespace quern
