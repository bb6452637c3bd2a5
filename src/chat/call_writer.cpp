#include "chat/call_writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/ascii.h"

namespace quern {

namespace {

using Arguments = CallFormat::Arguments;

std::string with_id(std::string spelling, const Json& call) {
    if (const size_t at = spelling.find(kCallId); at != std::string::npos)
        spelling.replace(at, kCallId.size(), call.value("id", "000000000"));
    return spelling;
}

std::string write_value(const Json& value, const grammar::Notation& notation) {
    const bool is_json = notation.quote.empty();
    if (value.is_string() && !is_json) return notation.quote + value.get<std::string>() + notation.quote;
    if (!value.is_structured()) return value.dump(-1, ' ', false, Json::error_handler_t::replace);
    std::vector<std::pair<std::string, std::string>> items;
    for (const auto& item : value.items()) {
        const std::string key = is_json ? write_value(item.key(), notation) + ": " : item.key() + ":";
        items.emplace_back(ascii_lower(item.key()),
                           (value.is_object() ? key : "") + write_value(item.value(), notation));
    }
    if (notation.sorts_keys && value.is_object()) std::ranges::sort(items);
    std::string text;
    for (const auto& [key, item] : items) text += (text.empty() ? "" : is_json ? ", " : ",") + item;
    return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

std::string write_tags(const Json& arguments, const grammar::Tags& tags) {
    std::string text;
    for (const auto& [name, value] : arguments.get_ref<const Json::object_t&>()) {
        text += tags.before_name + name;
        text +=
            value.is_string() ? tags.before_text + value.get<std::string>() : tags.before_value + spaced_json(value);
        text += tags.padding + tags.closing + tags.after_each;
    }
    return text;
}

}  // namespace

std::string spaced_json(const Json& value) { return write_value(value, {}); }

std::string write_calls(const CallFormat& format, const Json& calls) {
    std::string text = format.section_open;
    for (const Json& call : calls) {
        const Json& arguments = call["function"]["arguments"];
        if (&call != &calls.front()) text += format.separator;
        text += format.call_open.front() + call["function"]["name"].get<std::string>() +
                with_id(format.name_close.front(), call);
        text += format.arguments == Arguments::Tagged ? write_tags(arguments, format.tags)
                                                      : write_value(arguments, format.notation);
        text += with_id(format.call_close.front(), call);
    }
    return text + format.section_close;
}

}  // namespace quern
