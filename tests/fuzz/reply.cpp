// The input is a byte each for the format of calls, that of reasoning, and the mode. Its parts are then the reply, and
// the start of it that the prompt has.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "chat/call_writer.h"
#include "chat/reply_plan.h"
#include "fuzz/harness.h"
#include "grammar/matching.h"

namespace quern::fuzz {

namespace {

enum class Mode { Free, InReasoning, AfterReasoning, Exact, Count };

ReplyPlan make_plan(const CallFormat& calls, const ReasoningFormat* reasoning, Mode mode) {
    const auto tool = [](const char* name, const char* schema) {
        return Tool{name, "", {std::make_shared<const Json>(Json::parse(schema)), name}};
    };
    ReplyWishes wishes;
    wishes.tools.tools = {tool("find", R"({"properties": {"city": {"type": "string"}, "days": {"type": "integer"},
                                          "more": {}}})"),
                          tool("find_all", R"({"type": "object"})")};
    if (mode == Mode::Exact) wishes.form = AnswerForm::of_text(AnswerForm::Kind::Regex, "[a-z ]+", "regex");
    MarkedText prompt;
    if (reasoning != nullptr && mode == Mode::InReasoning) prompt.text = reasoning->open;
    if (reasoning != nullptr && mode == Mode::AfterReasoning) prompt.text = reasoning->close;
    return ReplyPlan::of_turn(reasoning, calls, prompt, "", wishes);
}

const ReplyPlan& take_plan(std::string_view& input) {
    static std::map<std::tuple<size_t, size_t, Mode>, ReplyPlan> plans;
    const size_t calls = take_choice(input, call_formats().size());
    const size_t reasoning = take_choice(input, reasoning_formats().size() + 1);
    const auto mode = static_cast<Mode>(take_choice(input, static_cast<size_t>(Mode::Count)));
    ReplyPlan& plan = plans[{calls, reasoning, mode}];
    if (!plan.grammar)
        plan = make_plan(call_formats()[calls], reasoning > 0 ? &reasoning_formats()[reasoning - 1] : nullptr, mode);
    return plan;
}

Inputs seeds() {
    const Json calls = Json::parse(R"([
        {"id": "abcdefghi", "function": {"name": "find", "arguments": {"city": "K\u00f6ln \"a\"\n", "days": 3,
                                                                       "more": {"k": [1.5e3, null, "}"]}}}},
        {"id": "123456789", "function": {"name": "find_all", "arguments": {}}}])");
    Inputs inputs;
    for (size_t format = 0; format < call_formats().size(); ++format) {
        const std::string written = write_calls(call_formats()[format], calls);
        const size_t index = format % reasoning_formats().size();
        const ReasoningFormat& reasoning = reasoning_formats()[index];
        const std::string thought = reasoning.open + "\nSo. " + reasoning.close + reasoning.padding;
        const std::string choices{static_cast<char>(format), static_cast<char>(index + 1), 0};
        inputs.push_back(std::string{static_cast<char>(format), 0, 0} + written);
        inputs.push_back(fmt::format("{}{}{}", choices, thought, written));
        inputs.push_back(choices + join_parts({" caf\u00E9 \n", thought + reasoning.answer_open + "A"}));
    }
    return inputs;
}

struct Parsed {
    bool operator==(const Parsed&) const = default;

    std::vector<ReplyPiece> pieces;
    bool is_in_call = false;
    bool is_malformed = false;
};

Parsed parse(const ReplySyntax& syntax, std::string_view reply, size_t stride) {
    ReplyParser parser(syntax);
    Parsed parsed;
    for (size_t at = 0; at < reply.size(); at += stride) parser.push(reply.substr(at, stride), parsed.pieces);
    parser.finish(parsed.pieces);
    parsed.is_in_call = parser.is_in_call();
    parsed.is_malformed = parser.is_malformed();
    return parsed;
}

void run(std::string_view input) {
    const ReplyPlan& plan = take_plan(input);
    const std::string_view reply = take_part(input);
    ReplySyntax syntax = plan.syntax;
    syntax.begun = take_part(input);
    const Parsed whole = parse(syntax, reply, reply.size());
    for (const size_t stride : {size_t{1}, size_t{3}, reply.size() / 2 + 1})
        require(parse(syntax, reply, stride) == whole, "a reply parses the same however it is cut");

    // Arguments that nest deeper are allowed, but cannot be read.
    if (std::ranges::count(reply, '[') + std::ranges::count(reply, '{') > kMaxJsonDepth) return;
    if (!syntax.begun.empty() || !grammar::matches(plan.grammar, reply)) return;
    require(!whole.is_in_call, "a reply that follows its grammar is read to its end");
    for (const ToolCall& call : calls_in(whole.pieces)) {
        require(syntax.tools.contains(call.name), "a call names a tool");
        require(call.arguments.starts_with('{') && Json::accept(call.arguments),
                "arguments are a JSON object: " + call.arguments);
    }
}

}  // namespace

const Target kReply{"reply", seeds, run};

}  // namespace quern::fuzz
