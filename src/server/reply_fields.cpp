#include "server/reply_fields.h"

#include <algorithm>

namespace quern::server {

namespace {

constexpr size_t kMostTools = 512;
constexpr size_t kLongestName = 128;

GivenSchema given(const Field& schema, bool is_strict) {
    if (!schema.is_object() && !schema.is_flag()) schema.refuse_as_not("a JSON Schema");
    return {std::make_shared<const Json>(schema.json()), schema.path(), is_strict};
}

GivenSchema any_object(const Field& place) {
    return {std::make_shared<const Json>(Json{{"type", "object"}}), place.path()};
}

/// Chat completions nest what the other APIs have beside the type.
Field function_in(const Field& tool) { return tool["function"] ? tool["function"] : tool; }

Tool read_tool(const Field& item, bool is_strict) {
    const bool is_anthropics = static_cast<bool>(item["input_schema"]);
    if (item["type"].text_or("function") != "function" && !(is_anthropics && item["type"].text() == "custom"))
        item["type"].refuse(fmt::format("is {}, and quern takes only functions; turn this tool off in the client",
                                        quote(item["type"].text())));
    const Field function = function_in(item);
    const std::string& name = function["name"].text();
    if (name.empty() || name.size() > kLongestName || !std::ranges::all_of(name, is_name_character))
        function["name"].refuse_as_not(fmt::format("up to {} letters, digits and any of _-.:/", kLongestName));
    const Field schema = function.first_of({"parameters", "input_schema"});
    const auto no_parameters = std::make_shared<const Json>(Json{{"type", "object"}, {"properties", Json::object()}});
    return {name, function["description"].text_or(""),
            schema ? given(schema, function["strict"].flag_or(is_strict)) : GivenSchema{no_parameters, schema.path()}};
}

void read_choice(const Field& choice, ToolUse& use) {
    const auto allow = [&](const Field& tool) {
        const Field name = function_in(tool)["name"];
        if (std::ranges::count(use.tools, name.text(), &Tool::name) == 0)
            name.refuse_as_not("the name of one of the tools");
        use.allowed.push_back(name.text());
    };
    std::string kind = (choice.is_object() ? choice["type"] : choice)
                           .choice({"auto", "none", "required", "any", "function", "tool", "allowed_tools"});
    if (kind == "allowed_tools") {
        const Field list = choice[kind] ? choice[kind] : choice;
        for (const Field& tool : list["tools"].items(1)) allow(tool);
        kind = list["mode"].choice({"auto", "required"});
    } else if (kind == "function" || kind == "tool") {
        allow(choice);
        use.is_parallel = false;
    }
    if (choice.is_object() && choice["disable_parallel_tool_use"].flag_or(false)) use.is_parallel = false;
    use.choice = kind == "auto"   ? ToolUse::Choice::Auto
                 : kind == "none" ? ToolUse::Choice::None
                                  : ToolUse::Choice::Required;
    if (use.choice == ToolUse::Choice::Required && use.tools.empty())
        choice.refuse("demands a call, and there are no tools; offer some");
}

void set_form(const Field& field, AnswerForm wanted, std::optional<AnswerForm>& form) {
    if (form) field.refuse(fmt::format("and {} both constrain the answer; leave one out", form->name));
    wanted.name = field.path();
    form = std::move(wanted);
}

}  // namespace

ToolUse read_tool_use(const Field& body, bool is_strict) {
    for (const char* name : {"functions", "function_call", "mcp_servers"}) body[name].refuse_unless({"none", "auto"});
    ToolUse use;
    use.is_parallel = body["parallel_tool_calls"].flag_or(true);
    for (const Field& item : body["tools"] ? body["tools"].items(0, kMostTools) : std::vector<Field>()) {
        Tool tool = read_tool(item, is_strict);
        if (std::ranges::count(use.tools, tool.name, &Tool::name) > 0)
            item.refuse("has the name of an earlier tool; rename it");
        use.tools.push_back(std::move(tool));
    }
    if (const Field choice = body["tool_choice"]) read_choice(choice, use);
    return use;
}

void read_schema(const Field& schema, std::optional<AnswerForm>& form) {
    if (!schema || (schema.is_text() && schema.is_empty())) return;
    if (schema.is_text()) schema.choice({"json"});
    set_form(schema, {.schema = schema.is_text() ? any_object(schema) : given(schema, true)}, form);
}

void read_response_format(const Field& format, std::optional<AnswerForm>& form) {
    if (format.is_empty() || format["type"].choice({"text", "json_object", "json_schema"}) == "text") return;
    const Field holder = format["json_schema"] ? format["json_schema"] : format;
    const bool is_any = format["type"].text() == "json_object" && !holder["schema"];
    set_form(format, {.schema = is_any ? any_object(format) : given(holder["schema"], holder["strict"].flag_or(true))},
             form);
}

void read_forms(const Field& options, std::optional<AnswerForm>& form) {
    read_response_format(options["response_format"], form);
    read_schema(options["json_schema"], form);
    for (const auto& [name, kind] :
         {std::pair{"grammar", AnswerForm::Kind::Gbnf}, {"regex", AnswerForm::Kind::Regex}}) {
        if (!options[name].text_or("").empty())
            set_form(options[name], {.kind = kind, .source = options[name].text()}, form);
    }
    options["grammar_lazy"].refuse_unless({false});
    for (const char* name :
         {"grammar_triggers", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"})
        options[name].refuse_unless();
}

void read_reasoning(const Field& body, ReasoningWishes& wishes) {
    const auto read_effort = [&](const Field& effort) {
        if (effort) std::tie(wishes.effort, wishes.is_on) = std::pair(effort.text(), effort.text() != "none");
    };
    const auto read_budget = [&](const Field& budget) {
        if (budget) wishes.budget = budget.whole(-1) >= 0 ? std::optional(budget.whole(0)) : std::nullopt;
    };
    const Field variables = body["chat_template_kwargs"];
    for (const Field& effort : {body["reasoning_effort"], body["reasoning"]["effort"], body["output_config"]["effort"]})
        read_effort(effort);
    if (body["think"].is_text()) read_effort(body["think"]);
    if (const Field thinking = body["thinking"])
        wishes.is_on = thinking["type"].choice({"enabled", "adaptive", "disabled"}) != "disabled";
    if (body["think"] && !body["think"].is_text()) wishes.is_on = body["think"].flag();
    if (variables["enable_thinking"].is_flag()) wishes.is_on = variables["enable_thinking"].flag();
    for (const Field& budget : {body["thinking"]["budget_tokens"], body["reasoning"]["max_tokens"],
                                body["thinking_budget_tokens"], body["thinking_budget"], variables["thinking_budget"]})
        read_budget(budget);
    body["reasoning_format"].refuse_unless({"auto", "deepseek"});
}

Json read_arguments(const Field& arguments) {
    if (arguments.is_object()) return arguments.json();
    if (arguments.text_or("").empty()) return Json::object();
    try {
        constexpr size_t kMostKeys = 4096;
        if (Json parsed = parse_json(arguments.text(), "", {.keys = kMostKeys}); parsed.is_object()) return parsed;
    } catch (const Error&) {
        // A call that was cut off stays in a client's history, and must not end the conversation.
    }
    return {{"unparsed", arguments.text()}};
}

}  // namespace quern::server
