#include "chat/chat_format.h"

#include <nlohmann/json.hpp>

#include "chat/adapt_messages.h"
#include "chat/call_writer.h"
#include "tokenizer/tokenizer.h"

namespace quern {

namespace {

void write_defaults_as_text(Json& schema) {
    if (!schema.is_structured()) return;
    for (Json& inner : schema) write_defaults_as_text(inner);
    const auto lists = [&](const char* keyword) { return schema.contains(keyword) && schema[keyword].is_array(); };
    if (schema.contains("default") && !schema["default"].is_string() && (lists("enum") || lists("oneOf")))
        schema["default"] = spaced_json(schema["default"]);
}

/// Templates count on these keys.
Json describe(const Tool& tool) {
    Json parameters = tool.parameters.json->is_object() ? *tool.parameters.json : Json::object();
    parameters.emplace("type", "object");
    parameters.emplace("properties", Json::object());
    return {
        {"type", "function"},
        {"function", {{"name", tool.name}, {"description", tool.description}, {"parameters", std::move(parameters)}}}};
}

std::string generic_instructions(const Json& tools, const CallFormat& format) {
    std::string text = "You can call these tools:\n\n";
    for (const Json& tool : tools) text += spaced_json(tool["function"]) + '\n';
    const Json example{{"function", {{"name", "TOOL"}, {"arguments", {{"PARAMETER", "VALUE"}}}}}};
    return text + "\nTo call one, write:\n\n" + write_calls(format, Json::array({example})) +
           "\n\nYou will then be given its result. If no tool is needed, just answer.";
}

Json reasoning_variables(const ReasoningWishes& wishes) {
    Json variables = Json::object();
    if (wishes.effort) variables["reasoning_effort"] = *wishes.effort;
    if (wishes.is_on || wishes.effort || wishes.budget) variables["enable_thinking"] = wishes.enforced_budget() != 0;
    if (const std::optional<int> budget = wishes.enforced_budget()) variables["thinking_budget"] = *budget;
    return variables;
}

}  // namespace

ChatFormat::ChatFormat(ChatTemplate chat_template, const Tokenizer* tokenizer)
    : template_(std::move(chat_template)), traits_(TemplateTraits::of(template_)) {
    const ReasoningFormat& usual = reasoning_formats().front();
    if (traits_.reasoning == nullptr && tokenizer != nullptr && tokenizer->find(usual.close))
        traits_.reasoning = &usual;
}

MarkedText ChatFormat::render(const Json& messages, std::span<const Tool> tools, const ReasoningWishes& reasoning,
                              const Json& variables) const {
    Json described = Json::array();
    for (const Tool& tool : tools) described.push_back(describe(tool));
    if (traits_.wants_defaults_as_text) write_defaults_as_text(described);
    Json all = reasoning_variables(reasoning);
    if (!tools.empty() && traits_.shows_tools) all.update(tool_variables(template_, described));
    all.update(variables);
    const bool needs_instructions = !tools.empty() && !traits_.shows_tools;
    all["messages"] =
        adapt_messages(messages, traits_, needs_instructions ? generic_instructions(described, *traits_.calls) : "");
    return template_.render(all);
}

std::vector<std::string> ChatFormat::markers() const {
    const CallFormat& calls = *traits_.calls;
    const grammar::Tags& tags = calls.tags;
    std::vector<std::string> markers{calls.section_open, calls.separator,  calls.section_close, calls.notation.quote,
                                     tags.before_name,   tags.before_text, tags.before_value,   tags.closing};
    for (const Spellings* spellings : {&calls.call_open, &calls.name_close, &calls.call_close})
        markers.insert(markers.end(), spellings->begin(), spellings->end());
    if (const ReasoningFormat* format = traits_.reasoning)
        markers.insert(markers.end(), {format->open, format->close, format->answer_open, format->remark_open});
    return markers;
}

}  // namespace quern
