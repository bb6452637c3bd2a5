#include "chat/chat_template.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "chat/template_sources.h"
#include "checkpoint/metadata.h"
#include "jinja/refusal.h"
#include "jinja/template.h"

namespace quern {

namespace {

// Templates build control tokens from roles, as in '<|' + role + '|>'. Any other role, such as "end", stays input.
constexpr std::string_view kOrdinaryRoles[] = {"system", "developer", "user",    "assistant",   "model",
                                               "tool",   "function",  "ipython", "observation", "tool_results"};

/// A template that names itself, and a remedy, in its errors.
class NamedTemplate {
public:
    explicit NamedTemplate(const TemplateSource& source)
        : origin_(source.origin), text_(source.text), template_(parse(source)) {}

    const std::string& text() const { return text_; }

    MarkedText render(const Json& variables, const jinja::Trust& trust) const {
        try {
            return template_.render(variables, trust);
        } catch (const jinja::Refusal& refusal) {
            throw jinja::Refusal(
                fmt::format("{} refuses the conversation ({}); change the messages, or pass --chat-template", origin_,
                            refusal.what()));
        } catch (const Error& error) {
            fail("{}, {}; check the messages, or pass another template with --chat-template", origin_, error.what());
        }
    }

private:
    static jinja::Template parse(const TemplateSource& source) {
        try {
            return jinja::Template(source.text);
        } catch (const Error& error) {
            fail("{}, {}; correct it, or pass another template with --chat-template", source.origin, error.what());
        }
    }

    std::string origin_;
    std::string text_;
    jinja::Template template_;
};

/// What `apply_chat_template` does to a message before any template sees it.
Json normalize_message(const Json& message) {
    if (!message.is_object()) fail("a message is not a JSON object; write it as {{\"role\": ..., \"content\": ...}}");
    const Json* reasoning = nullptr;
    for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
        if (reasoning == nullptr && message.contains(name) && !message[name].is_null()) reasoning = &message[name];
    }
    Json normal = Json::object();
    if (reasoning != nullptr) normal["thinking"] = *reasoning;
    for (const auto& [name, value] : message.get_ref<const Json::object_t&>()) {
        if (!value.is_null()) normal[name] = value;
    }
    if (reasoning != nullptr) normal["reasoning_content"] = *reasoning;
    return normal;
}

Json with_defaults(const Json& variables, const NamedTokens& tokens) {
    if (!variables.is_object())
        fail("the template's variables are not a JSON object; write them as {{\"messages\": [...]}}");
    Json all = variables;
    all.emplace("tools", nullptr);
    all.emplace("documents", nullptr);
    all.emplace("add_generation_prompt", false);
    for (const auto& [name, text] : tokens) all.emplace(name, text);
    if (const auto messages = all.find("messages"); messages != all.end() && messages->is_array()) {
        for (Json& message : *messages) message = normalize_message(message);
    }
    return all;
}

const TemplateSource& default_among(const TemplateSources& own, const std::string& model) {
    if (own.empty())
        fail("{} has no chat template; pass --raw to continue plain text, or name one with --chat-template", model);
    const auto found = own.find("default");
    if (found == own.end()) {
        fail("{} has no default chat template; pass --chat-template with one of {}", model, list_template_names(own));
    }
    // Some files hold only the name of a format. Rendered, it would be the whole prompt.
    if (!has_jinja_tags(found->second.text)) {
        fail("{} is {}, which is not Jinja; pass --raw, or --chat-template with a file or one of {}",
             found->second.origin, quote(found->second.text), list_template_names({}));
    }
    return found->second;
}

}  // namespace

struct ChatTemplate::Parts {
    static std::shared_ptr<const Parts> choose(const TemplateSources& own, const std::string& model,
                                               const std::string& choice, NamedTokens tokens) {
        const NamedTemplate chosen(choice.empty() ? default_among(own, model) : choose_template(choice, own));
        auto parts = std::make_shared<Parts>(Parts{chosen, std::move(tokens)});
        if (choice.empty() && own.contains("tool_use")) parts->for_tools = own.at("tool_use");
        return parts;
    }

    bool trusts(std::span<const std::string_view> keys, std::string_view text) const {
        if (keys.size() == 1) {
            const auto token = tokens.find(std::string(keys[0]));
            return token != tokens.end() && token->second == text;
        }
        return keys.size() == 2 && keys[0] == "messages" && keys[1] == "role" &&
               std::ranges::find(kOrdinaryRoles, text) != std::end(kOrdinaryRoles);
    }

    NamedTemplate usual;
    NamedTokens tokens;
    std::optional<TemplateSource> for_tools = {};  // parsed when used, so that a fault in it cannot stop plain chat
};

ChatTemplate ChatTemplate::from_gguf(const Metadata& gguf, const std::string& choice, NamedTokens tokens) {
    return ChatTemplate(Parts::choose(templates_in_gguf(gguf), gguf.origin(), choice, std::move(tokens)));
}

ChatTemplate ChatTemplate::from_folder(const std::filesystem::path& folder, const std::string& choice,
                                       NamedTokens tokens) {
    return ChatTemplate(Parts::choose(templates_in_folder(folder), folder.string(), choice, std::move(tokens)));
}

ChatTemplate ChatTemplate::from_file(const std::filesystem::path& jinja_file) {
    return ChatTemplate(std::make_shared<Parts>(Parts{NamedTemplate(read_template_file(jinja_file)), {}}));
}

MarkedText ChatTemplate::render(const Json& variables) const {
    const Json all = with_defaults(variables, parts_->tokens);
    const auto trust = [&](auto keys, std::string_view text) { return parts_->trusts(keys, text); };
    const std::optional<TemplateSource>& for_tools = parts_->for_tools;
    if (for_tools && !all["tools"].is_null()) return NamedTemplate(*for_tools).render(all, trust);
    return parts_->usual.render(all, trust);
}

const std::string& ChatTemplate::source() const { return parts_->usual.text(); }

Json describe_messages(std::span<const Message> messages) {
    Json described = Json::array();
    for (const auto& [role, text, images] : messages) {
        Json parts(images, Json{{"type", "image"}});
        parts.push_back({{"type", "text"}, {"text", text}});
        described.push_back({{"role", role}, {"content", images > 0 ? parts : Json(text)}});
    }
    return described;
}

}  // namespace quern
