#include "chat/template_traits.h"

#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/error.h"
#include "chat/call_writer.h"

namespace quern {

namespace {

constexpr const char* kShortId = "probe0001";

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

Json message(const char* role, const char* content) { return {{"role", role}, {"content", content}}; }

Json call(const std::string& id, const char* value) {
    return {{"id", id}, {"type", "function"}, {"function", {{"name", "probe"}, {"arguments", {{"key", value}}}}}};
}

Json calling(const Json& calls) { return {{"role", "assistant"}, {"content", ""}, {"tool_calls", calls}}; }

Json result(const std::string& id) {
    return {{"role", "tool"}, {"content", "its-result"}, {"tool_call_id", id}, {"name", "probe"}};
}

/// In any of its spellings.
bool has_call(std::string_view text, CallFormat format) {
    for (const std::string& name_close : Spellings(format.name_close)) {
        format.name_close = {name_close};
        if (has(text, write_calls(format, Json::array({call(kShortId, "first-value")})))) return true;
    }
    return false;
}

class Prober {
public:
    explicit Prober(const ChatTemplate& chat_template) : template_(chat_template) {}

    /// Empty if the template refuses.
    std::string render(const std::vector<Json>& messages, bool with_tools = true,
                       const Json& key = {{"type", "string"}, {"description", "a key"}}) const {
        const Json parameters{{"type", "object"}, {"properties", {{"key", key}}}, {"required", Json::array({"key"})}};
        const Json tool{{"type", "function"},
                        {"function", {{"name", "probe"}, {"description", "its-purpose"}, {"parameters", parameters}}}};
        Json variables = with_tools ? tool_variables(template_, Json::array({tool})) : Json::object();
        variables.update({{"messages", messages}, {"add_generation_prompt", true}});
        try {
            return template_.render(variables).text;
        } catch (const Error&) {
            return "";
        }
    }

    void find_calls(TemplateTraits& traits) const {
        for (const bool as_text : {false, true}) {
            const std::string text = render(
                {user_, calling(Json::array({as_wanted(call(kShortId, "first-value"), as_text)})), result(kShortId)});
            for (const CallFormat& format : call_formats()) {
                if (!has_call(text, format)) continue;
                traits.calls = &format;
                traits.shows_calls = true;
                traits.wants_arguments_as_text = as_text;
                return;
            }
        }
        // A template may teach a format that it cannot write. With an unknown format, it must not teach any.
        const std::string shown = render({user_});
        traits.calls = &call_formats().front();
        traits.shows_tools = traits.shows_tools && has(shown, traits.calls->trigger) && has(shown, "arguments");
        for (const CallFormat& format : call_formats()) {
            if (format.trigger.empty() || format.trigger == call_formats().front().trigger) continue;
            const std::string_view source = template_.source();
            if (!has(source, format.trigger) || !has(source, trimmed(format.name_close.front()))) continue;
            traits.calls = &format;
            return;
        }
    }

    void find_limits_of_calls(TemplateTraits& traits) const {
        if (!traits.shows_calls) {
            // One that merely copies any role would show the model a speaker that it has never met.
            traits.shows_results = has(template_.source(), "tool") &&
                                   has(render({user_, message("assistant", "a call"), result(kShortId)}), "its-result");
            return;
        }
        const auto first = [&](const std::string& id) {
            return as_wanted(call(id, "first-value"), traits.wants_arguments_as_text);
        };
        Json one = calling(Json::array({first(kShortId)}));
        traits.shows_results = has(render({user_, one, result(kShortId)}), "its-result");
        traits.keeps_system_after_results = has(render({system_, user_, one, result(kShortId)}), "its-rules");
        const std::string long_id = "call_with_a_long_id";
        traits.wants_short_ids = render({user_, calling(Json::array({first(long_id)})), result(long_id)}).empty();
        const Json second = as_wanted(call("probe0002", "second-value"), traits.wants_arguments_as_text);
        traits.takes_several_calls =
            has(render({user_, calling(Json::array({first(kShortId), second})), result(kShortId), result("probe0002")}),
                "second-value");
        one.update({{"content", "text"}, {"reasoning_content", "thoughts"}});
        traits.takes_text_and_reasoning_with_calls = !render({user_, one, result(kShortId)}).empty();
    }

    void find_roles(TemplateTraits& traits) const {
        // One that fails on the plainest chat tells nothing.
        const bool needs_tools = render({user_}, false).empty();
        if (needs_tools && render({user_}).empty()) return;
        traits.takes_system = has(render({system_, user_}, needs_tools), "its-rules");
        traits.takes_later_system =
            has(render({user_, message("assistant", "a reply"), system_, user_}, needs_tools), "its-rules");
        traits.takes_repeated_roles = !render({user_, user_}, needs_tools).empty();
    }

private:
    static Json as_wanted(Json call, bool as_text) {
        if (as_text) call["function"]["arguments"] = spaced_json(call["function"]["arguments"]);
        return call;
    }

    const ChatTemplate& template_;
    const Json system_ = message("system", "its-rules");
    const Json user_ = message("user", "a question");
};

}  // namespace

Json tool_variables(const ChatTemplate& chat_template, const Json& tools) {
    // SmolLM3 has a variable for each of its two formats.
    return {{has(chat_template.source(), "xml_tools") ? "xml_tools" : "tools", tools}};
}

TemplateTraits TemplateTraits::of(const ChatTemplate& chat_template) {
    TemplateTraits traits;
    for (const ReasoningFormat& format : reasoning_formats()) {
        if (has(chat_template.source(), format.has_channels() ? format.open : format.close)) traits.reasoning = &format;
    }
    if (traits.reasoning == nullptr && has(chat_template.source(), reasoning_formats().front().open))
        traits.reasoning = &reasoning_formats().front();
    const Prober prober(chat_template);
    traits.shows_tools = has(prober.render({message("user", "a question")}), "its-purpose");
    const Json numbered{{"type", "integer"}, {"description", "a key"}, {"enum", {1, 2}}, {"default", 1}};
    traits.wants_defaults_as_text = traits.shows_tools && prober.render({message("user", "?")}, true, numbered).empty();
    prober.find_calls(traits);
    prober.find_limits_of_calls(traits);
    prober.find_roles(traits);
    return traits;
}

}  // namespace quern
