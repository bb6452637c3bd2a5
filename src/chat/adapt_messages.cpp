#include "chat/adapt_messages.h"

#include <algorithm>
#include <deque>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/digest.h"
#include "chat/call_writer.h"

namespace quern {

namespace {

// Until the last step, each message's content is a list of parts.
using Messages = std::vector<Json>;

constexpr size_t kShortId = 9;  // in letters and digits

Json parts_of(const Json& content) {
    if (content.is_array()) return content;
    return content.is_string() && !content.get_ref<const std::string&>().empty()
               ? Json::array({{{"type", "text"}, {"text", content}}})
               : Json::array();
}

/// Templates for text alone expect a string.
Json simplest(const Json& parts) {
    if (parts.empty()) return "";
    return parts.size() == 1 && parts[0].contains("text") ? parts[0]["text"] : parts;
}

Json joined(Json parts, const Json& more, const char* gap) {
    for (const Json& part : parts_of(more)) {
        if (parts.empty() || !parts.back().contains("text") || !part.contains("text")) {
            parts.push_back(part);
        } else {
            parts.back()["text"].get_ref<std::string&>().append(gap).append(part["text"].get_ref<const std::string&>());
        }
    }
    return parts;
}

bool has_calls(const Json& message) { return message.contains("tool_calls"); }

/// Gives each call an id, and each result its call's id and name. Results without an id answer the calls in order.
void pair_results_with_calls(Messages& messages) {
    std::deque<const Json*> unanswered;
    int count = 0;
    for (Json& message : messages) {
        if (has_calls(message)) {
            unanswered.clear();
            for (Json& call : message["tool_calls"]) {
                call.emplace("id", digest_of(count++).hex().substr(0, kShortId));
                unanswered.push_back(&call);
            }
        }
        if (message["role"] != "tool") continue;
        const auto answered = std::ranges::find_if(unanswered, [&](const Json* call) {
            if (message.contains("tool_call_id")) return (*call)["id"] == message["tool_call_id"];
            return !message.contains("name") || (*call)["function"]["name"] == message["name"];
        });
        const bool is_paired = answered != unanswered.end();
        message.emplace("tool_call_id", Json(is_paired ? (**answered)["id"] : "unknown00"));
        message.emplace("name", Json(is_paired ? (**answered)["function"]["name"] : "unknown"));
        if (is_paired) unanswered.erase(answered);
    }
}

void shorten_ids(Messages& messages) {
    const auto shorten = [](Json& id) {
        const auto& text = id.get_ref<const std::string&>();
        if (text.size() != kShortId || !std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0; }))
            id = digest_of(text).hex().substr(0, kShortId);
    };
    for (Json& message : messages) {
        if (message["role"] == "tool") shorten(message["tool_call_id"]);
        if (!has_calls(message)) continue;
        for (Json& call : message["tool_calls"]) shorten(call["id"]);
    }
}

/// Each call becomes a turn of its own, followed by its result.
Messages with_single_calls(Messages messages) {
    Messages result;
    for (auto message = messages.begin(); message != messages.end(); ++message) {
        if (message->is_null()) continue;
        if (!has_calls(*message)) {
            result.push_back(*message);
            continue;
        }
        for (Json turn = *message; const Json& call : (*message)["tool_calls"]) {
            turn["tool_calls"] = Json::array({call});
            result.push_back(std::exchange(turn, {{"role", "assistant"}, {"content", Json::array()}}));
            for (auto later = message + 1; later != messages.end() && (later->is_null() || (*later)["role"] == "tool");
                 ++later) {
                if (!later->is_null() && (*later)["tool_call_id"] == call["id"])
                    result.push_back(std::exchange(*later, {}));
            }
        }
    }
    return result;
}

void adapt_calls(Json& message, const TemplateTraits& traits) {
    if (!traits.shows_calls) {
        message["content"] = joined(message["content"], write_calls(*traits.calls, message["tool_calls"]), "\n");
        message.erase("tool_calls");
        return;
    }
    for (Json& call : message["tool_calls"]) {
        if (traits.wants_arguments_as_text) call["function"]["arguments"] = spaced_json(call["function"]["arguments"]);
    }
    if (!traits.takes_text_and_reasoning_with_calls && message.contains("reasoning_content")) {
        message["content"] = joined(parts_of(message["reasoning_content"]), message["content"], "\n\n");
        message.erase("reasoning_content");
    }
}

/// A template that shows no results gets them from the user.
Messages with_generic_results(const Messages& messages) {
    Messages result;
    for (size_t i = 0; i < messages.size(); ++i) {
        const bool follows_result = i > 0 && messages[i - 1]["role"] == "tool";
        if (messages[i]["role"] != "tool") {
            result.push_back(messages[i]);
            continue;
        }
        if (!follows_result) result.push_back({{"role", "user"}, {"content", Json::array()}});
        Json& content = result.back()["content"];
        for (const Json& part : {Json("<tool_response>"), messages[i]["content"], Json("</tool_response>")})
            content = joined(content, part, "\n");
    }
    return result;
}

Messages with_roles_that_it_takes(Messages messages, const TemplateTraits& traits) {
    const bool ends_in_result = !messages.empty() && messages.back()["role"] == "tool";
    const bool takes_system = traits.takes_system && (traits.keeps_system_after_results || !ends_in_result);
    Messages result;
    bool was_system = false;
    for (Json& message : messages) {
        const bool is_system = message["role"] == "system";
        const bool joins_first =
            is_system && result.size() == 1 && result[0]["role"] == "system" && !traits.takes_later_system;
        if (is_system && !joins_first && !(result.empty() ? takes_system : traits.takes_later_system))
            message["role"] = "user";
        const bool is_repeat = !result.empty() && result.back()["role"] == message["role"] &&
                               message["role"] != "tool" && !has_calls(result.back());
        if (is_repeat && (joins_first || was_system || !traits.takes_repeated_roles)) {
            message["content"] = joined(result.back()["content"], message["content"], "\n\n");
            result.pop_back();
        }
        was_system = is_system && message["role"] == "user";
        result.push_back(std::move(message));
    }
    return result;
}

}  // namespace

Json adapt_messages(const Json& given, const TemplateTraits& traits, const std::string& instructions) {
    Messages messages(given.begin(), given.end());
    if (!instructions.empty() && (messages.empty() || messages[0]["role"] != "system"))
        messages.insert(messages.begin(), Json{{"role", "system"}});
    for (Json& message : messages) message["content"] = parts_of(message["content"]);
    if (!instructions.empty()) messages[0]["content"] = joined(messages[0]["content"], instructions, "\n\n");

    pair_results_with_calls(messages);
    if (traits.wants_short_ids) shorten_ids(messages);
    if (traits.shows_calls && !traits.takes_several_calls) messages = with_single_calls(std::move(messages));
    for (Json& message : messages) {
        if (has_calls(message)) adapt_calls(message, traits);
    }
    if (!traits.shows_results) messages = with_generic_results(messages);
    messages = with_roles_that_it_takes(std::move(messages), traits);
    for (Json& message : messages) message["content"] = simplest(message["content"]);
    return messages;
}

}  // namespace quern
