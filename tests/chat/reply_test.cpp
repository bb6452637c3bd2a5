// Replies in each format, through the parser and the grammar.
#include <random>

#include "chat/call_writer.h"
#include "chat/replies.h"
#include "grammar/matcher.h"
#include "tokenizer/tokenizer.h"

namespace quern {
namespace {

using test::parse;
using test::parse_in_every_way;
using test::Parsed;
using Choice = ToolUse::Choice;

struct Script {
    const char* format;
    const char* reasoning_format;
    const char* before;  ///< Reasoning and text.
    const char* calls;
};

// Each asks for the weather, with arguments that are awkward to read, and then, if it can, for the time.
const nlohmann::json kCalls = nlohmann::json::parse(
    R"([["weather", {"city": "Å \"}\\</", "days": 2, "more": {"k": [true, null, "}"]}, "zip": "12345"}], ["time", {}]])");
#define ARGUMENTS R"({"city": "Å \"}\\</", "days": 2, "more": {"k": [true, null, "}"]}, "zip": "12345"})"
#define CITY "Å \"}\\</"
#define MORE R"({"k": [true, null, "}"]})"
#define THOUGHT "<think>\nSo < be it.\n</think>\n\nOne moment."

const Script kScripts[] = {
    {"hermes", "think", THOUGHT "\n",
     "<tool_call>\n{\"name\": \"weather\", \"arguments\": " ARGUMENTS "}\n</tool_call>\n"
     "<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>"},
    {"qwen-xml", "think", THOUGHT "\n\n",
     "<tool_call>\n<function=weather>\n<parameter=city>\n" CITY "\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
     "<parameter=more>\n" MORE "\n</parameter>\n<parameter=zip>\n12345\n</parameter>\n</function>\n</tool_call>\n"
     "<tool_call>\n<function=time>\n</function>\n</tool_call>"},
    {"seed-oss", "seed-oss", "<seed:think>So < be it.</seed:think>One moment.\n\n",
     "<seed:tool_call>\n<function=weather>\n<parameter=city>" CITY "</parameter>\n<parameter=days>2</parameter>\n"
     "<parameter=more>" MORE "</parameter>\n<parameter=zip>12345</parameter>\n</function>\n</seed:tool_call>\n"
     "<seed:tool_call>\n<function=time>\n</function>\n</seed:tool_call>"},
    {"llama3", "think", "", "<|python_tag|>{\"name\": \"weather\", \"parameters\": " ARGUMENTS "}"},
    {"mistral", "mistral", "[THINK]So < be it.[/THINK]One moment.",
     "[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]" ARGUMENTS "[TOOL_CALLS]time[ARGS]{}"},
    {"mistral-list", "think", "",
     "[TOOL_CALLS][{\"name\": \"weather\", \"arguments\": " ARGUMENTS ", \"id\": \"a1b2c3d4e\"}, "
     "{\"name\": \"time\", \"arguments\": {}}]"},
    {"deepseek-r1", "think", THOUGHT,
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n" ARGUMENTS
     "\n```<｜tool▁call▁end｜>\n"
     "<｜tool▁call▁begin｜>function<｜tool▁sep｜>time\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {"deepseek-v3.1", "think", THOUGHT,
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>" ARGUMENTS "<｜tool▁call▁end｜>"
     "<｜tool▁call▁begin｜>time<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
#define DSML(wrapper)                                                                                      \
    "<｜DSML｜" wrapper                                                                                    \
    ">\n<｜DSML｜invoke name=\"weather\">\n"                                                             \
    "<｜DSML｜parameter name=\"city\" string=\"true\">" CITY                                               \
    "</｜DSML｜parameter>\n"                                                                             \
    "<｜DSML｜parameter name=\"days\" string=\"false\">2</｜DSML｜parameter>\n"                        \
    "<｜DSML｜parameter name=\"more\" string=\"false\">" MORE                                              \
    "</｜DSML｜parameter>\n"                                                                             \
    "<｜DSML｜parameter name=\"zip\" string=\"true\">12345</｜DSML｜parameter>\n</｜DSML｜invoke>\n" \
    "<｜DSML｜invoke name=\"time\">\n</｜DSML｜invoke>\n</｜DSML｜" wrapper ">"
    {"deepseek-v3.2", "think", THOUGHT "\n\n", DSML("function_calls")},
    {"deepseek-v4", "think", THOUGHT "\n\n", DSML("tool_calls")},
#define GLM(gap)                                                                                                  \
    "<tool_call>weather" gap "<arg_key>city</arg_key>" gap "<arg_value>" CITY "</arg_value>" gap                  \
    "<arg_key>days</arg_key>" gap "<arg_value>2</arg_value>" gap "<arg_key>more</arg_key>" gap "<arg_value>" MORE \
    "</arg_value>" gap "<arg_key>zip</arg_key>" gap "<arg_value>12345</arg_value>" gap "</tool_call>" gap         \
    "<tool_call>time" gap "</tool_call>"
    {"glm-4.5", "think", "\n<think>So < be it.</think>\nOne moment.\n", GLM("\n")},
    {"glm-4.7", "think", "<think>So < be it.</think>One moment.", GLM("")},
    {"gemma4", "gemma4", "<|channel>thought\nSo < be it.\n<channel|>One moment.",
     "<|tool_call>call:weather{city:<|\"|>" CITY
     "<|\"|>,days:2,more:{k:[true,null,<|\"|>}<|\"|>]},zip:<|\"|>12345<|\"|>}"
     "<tool_call|><|tool_call>call:time{}<tool_call|>"},
    {"minimax-m1", "think", THOUGHT "\n",
     "<tool_calls>\n{\"name\": \"weather\", \"arguments\": " ARGUMENTS
     "}\n{\"name\": \"time\", \"arguments\": {}}\n</tool_calls>"},
    {"minimax-m2", "think", THOUGHT "\n",
     "<minimax:tool_call>\n<invoke name=\"weather\">\n<parameter name=\"city\">" CITY "</parameter>\n"
     "<parameter name=\"days\">2</parameter>\n<parameter name=\"more\">" MORE "</parameter>\n"
     "<parameter name=\"zip\">12345</parameter>\n</invoke>\n<invoke name=\"time\">\n</invoke>\n</minimax:tool_call>"},
    {"gpt-oss", "gpt-oss",
     "<|channel|>analysis<|message|>So < be it.<|end|><|start|>assistant"
     "<|channel|>commentary<|message|>One moment.<|end|><|start|>assistant",
     "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>" ARGUMENTS},
};

ReplyPlan plan_for(std::string_view format, std::string_view reasoning, const ReplyWishes& wishes,
                   const std::string& prompt = "", const std::string& begun = "") {
    return ReplyPlan::of_turn(&test::named(reasoning_formats(), reasoning), test::named(call_formats(), format),
                              {prompt, {}}, begun, wishes);
}

grammar::Matcher matcher_for(const ReplyPlan& plan) {
    static const auto trie = grammar::make_token_trie(Tokenizer::from_folder("tests/data/tokenizers/llama3"));
    return {plan.grammar, trie};
}

bool allows(const ReplyPlan& plan, const std::string& reply) {
    grammar::Matcher matcher = matcher_for(plan);
    return matcher.accept(reply) && matcher.is_complete();
}

class Scripted : public testing::TestWithParam<Script> {
protected:
    static ReplyPlan plan(Choice choice = Choice::Auto, std::vector<std::string> allowed = {},
                          bool is_parallel = true) {
        return plan_for(GetParam().format, GetParam().reasoning_format,
                        {{test::weather_tools(), choice, std::move(allowed), is_parallel}});
    }

    const std::string before = GetParam().before;
    const std::string reply = before + GetParam().calls;
    const bool is_parallel = test::named(call_formats(), GetParam().format).is_parallel;
    const nlohmann::json calls = is_parallel ? kCalls : nlohmann::json::array({kCalls[0]});
};

TEST_P(Scripted, ParsesTheSameHoweverItIsSplit) {
    const Parsed parsed = parse_in_every_way(plan().syntax, reply);
    EXPECT_EQ(parsed.reasoning(), before.empty() ? "" : "So < be it.");
    EXPECT_EQ(parsed.text(), before.empty() ? "" : "One moment.");
    EXPECT_EQ(parsed.calls(), calls);
    EXPECT_FALSE(parsed.is_in_call);
}

TEST_P(Scripted, GivesOnlyWholeCallsWhereverItIsCutOff) {
    const ReplySyntax syntax = plan().syntax;
    const size_t in_arguments = reply.find("days");
    for (size_t length = before.size(); length < reply.size(); ++length) {
        const Parsed parsed = parse(syntax, {std::string_view(reply).substr(0, length)});
        const nlohmann::json found = parsed.calls();
        ASSERT_TRUE(found.size() <= calls.size() && std::equal(found.begin(), found.end(), calls.begin())) << length;
        if (length == in_arguments) EXPECT_TRUE(parsed.is_in_call && found.empty());
    }
}

TEST_P(Scripted, IsMalformedWithAnotherNameOrBrokenArguments) {
    const bool is_tagged = test::named(call_formats(), GetParam().format).arguments == CallFormat::Arguments::Tagged;
    for (const size_t at :
         {reply.find("weather") + 7, is_tagged ? reply.find('<', reply.find("weather")) : reply.find("true")}) {
        const Parsed parsed = parse_in_every_way(plan().syntax, std::string(reply).insert(at, "x"));
        EXPECT_TRUE(parsed.is_in_call && parsed.calls().empty()) << at;
    }
}

TEST_P(Scripted, IsAllowedOnlyWhereTheChoiceOfToolsHasIt) {
    EXPECT_TRUE(allows(plan(), reply));
    EXPECT_TRUE(allows(plan(Choice::Required), GetParam().calls));
    EXPECT_EQ(allows(plan(Choice::Auto, {}, false), GetParam().calls), !is_parallel);
    EXPECT_FALSE(allows(plan(Choice::None), GetParam().calls));
    EXPECT_FALSE(allows(plan(Choice::Required, {"time"}), GetParam().calls));
    std::string wrong = GetParam().calls;
    EXPECT_FALSE(allows(plan(), wrong.erase(wrong.find("12345"), 1)));

    const std::string text =
        test::named(reasoning_formats(), GetParam().reasoning_format).answer_open + "No {\"name\": 1}";
    EXPECT_TRUE(allows(plan(), text) && allows(plan(Choice::None), text));
    EXPECT_FALSE(allows(plan(Choice::Required), text));
}

/// The bytes come from a few that mean something to some format, so that near misses of markers are common.
TEST_P(Scripted, WhateverTheGrammarAllowsParsesToValidCalls) {
    const ReplyPlan required =
        plan_for(GetParam().format, GetParam().reasoning_format, {{test::weather_tools(), Choice::Required}},
                 test::named(reasoning_formats(), GetParam().reasoning_format).close);
    std::minstd_rand random;
    int finished = 0;
    for (int walk = 0; walk < 40; ++walk) {
        grammar::Matcher matcher = matcher_for(required);
        std::string text;
        for (int tries = 0; tries < 3000 && !(matcher.is_complete() && random() % 8 == 0); ++tries) {
            const std::string part =
                reply.substr(before.size() + random() % (reply.size() - before.size()), 1 + random() % 14);
            for (size_t i = 0; i < part.size() && matcher.accept(part.substr(i, 1)); ++i) text += part[i];
        }
        if (!matcher.is_complete()) continue;
        ++finished;
        const Parsed parsed = parse(required.syntax, {text});
        ASSERT_TRUE(!parsed.is_in_call && !parsed.calls().empty() && parsed.text().empty()) << text;
        for (const nlohmann::json& call : parsed.calls()) {
            const nlohmann::json& arguments = call[1];
            if (call[0] == "time") continue;
            EXPECT_TRUE(arguments.at("city").is_string() && arguments.value("days", nlohmann::json(1)).is_number() &&
                        arguments.value("more", nlohmann::json::object()).is_object() &&
                        arguments.value("zip", "12345").size() == 5)
                << text;
        }
    }
    EXPECT_GE(finished, 10);
}

TEST_P(Scripted, IsWrittenAsItIsRead) {
    Json written = Json::array();
    for (const nlohmann::json& call : calls)
        written.push_back({{"function", {{"name", call[0]}, {"arguments", call[1]}}}});
    const std::string text = write_calls(test::named(call_formats(), GetParam().format), written);
    EXPECT_EQ(parse(plan().syntax, {text}).calls(), calls);
    EXPECT_TRUE(allows(plan(), text));
}

INSTANTIATE_TEST_SUITE_P(Formats, Scripted, testing::ValuesIn(kScripts), [](const auto& info) {
    std::string name = info.param.format;
    std::erase_if(name, [](char c) { return c == '-' || c == '.'; });
    return name;
});

TEST(Replies, EveryFormatHasAScript) { EXPECT_EQ(std::size(kScripts), call_formats().size()); }

TEST(Replies, StartWhereThePromptLeavesThem) {
    const auto parts = [](const std::string& prompt, const std::string& reply) {
        const Parsed parsed = parse_in_every_way(plan_for("hermes", "think", {}, prompt).syntax, reply);
        return parsed.reasoning() + "|" + parsed.text();
    };
    EXPECT_EQ(parts("bot\n<think>\n", "a\n</think>\n\nb "), "a|b ");
    EXPECT_EQ(parts("bot\n<think>\n", "a </thi"), "a </thi|");
    EXPECT_EQ(parts("bot\n", "a</think>b"), "|a</think>b");
    EXPECT_EQ(parts("bot\n", " <thin"), "| <thin");
    EXPECT_EQ(parts("bot\n", "<think>a</think><think>b"), "a|<think>b");
    EXPECT_EQ(parts("bot\n<think>\n\n</think>\n\n", "<think>b"), "|<think>b");
    const MarkedText typed{"user: <think> bot:", {{6, 13}}};
    EXPECT_EQ(ReplyPlan::of_turn(&reasoning_formats()[0], call_formats()[0], typed, "", {}).syntax.start,
              ReplySyntax::Start::Undecided);
}

TEST(Replies, GoOnFromTheirGivenStartWithoutRepeatingIt) {
    const ReplyWishes wishes{{test::weather_tools()}};
    EXPECT_EQ(parse_in_every_way(plan_for("hermes", "think", wishes, "", "So <").syntax, "b> it").text(), "b> it");
    EXPECT_EQ(parse_in_every_way(plan_for("hermes", "think", wishes, "", "So").syntax, " be it").text(), " be it");
    EXPECT_EQ(parse_in_every_way(plan_for("hermes", "think", {}, "", "<think>a").syntax, " b</think>c").reasoning(),
              " b");
    const Parsed parsed = parse_in_every_way(
        plan_for("hermes", "think", wishes, "", "<tool_call>\n{\"name\": \"time\", \"arguments\": {").syntax,
        "}}\n</tool_call>");
    EXPECT_EQ(parsed.calls(), nlohmann::json::array({kCalls[1]}));
}

TEST(Replies, AFormBindsTheAnswerAndNotTheReasoning) {
    const AnswerForm form{.kind = AnswerForm::Kind::Regex, .source = " a<tool_call>\n", .name = "regex"};
    const ReplyPlan plan = plan_for("hermes", "think", {{test::weather_tools()}, form}, "<think>");
    const std::string reply = "anything</think>\n\n a<tool_call>\n";
    EXPECT_TRUE(allows(plan, reply));
    EXPECT_EQ(parse_in_every_way(plan.syntax, reply).text(), " a<tool_call>\n");
    EXPECT_FALSE(allows(plan, "anything</think>\n\nb"));
    EXPECT_FALSE(allows(plan, "anything"));
    EXPECT_TRUE(allows(plan, std::string("x</think>\n\n") + kScripts[0].calls));
}

TEST(Replies, CannotEndOrCallInsideReasoning) {
    const ReplyPlan plan = plan_for("hermes", "think", {{test::weather_tools()}});
    for (const std::string spaces : {"", "\n", " \n"}) {
        EXPECT_FALSE(allows(plan, spaces + "<think>So."));
        EXPECT_FALSE(allows(plan, spaces + "<think>So." + kScripts[0].calls));
        EXPECT_TRUE(allows(plan, spaces + "Not <think> here."));
    }
}

TEST(Replies, AnAnswerMayStartLikeACall) {
    const AnswerForm form{.schema = test::tool("answer", R"({"type": "object"})").parameters};
    const ReplyPlan plan = plan_for("llama3", "think", {{test::weather_tools()}, form});
    EXPECT_EQ(parse_in_every_way(plan.syntax, R"({"name": "time out"})").text(), R"({"name": "time out"})");
    EXPECT_EQ(parse_in_every_way(plan.syntax, R"({"name": "time", "parameters": {}})").calls().size(), 1);
}

/// Whether the grammar allows the call, which must then parse to the same arguments.
bool can_call(const char* format, const char* schema, const char* arguments) {
    const ReplyPlan plan = plan_for(format, "think", {{{test::tool("f", schema)}}});
    const Json call{{"function", {{"name", "f"}, {"arguments", Json::parse(arguments)}}}};
    const std::string text = write_calls(test::named(call_formats(), format), Json::array({call}));
    if (!allows(plan, text)) return false;
    EXPECT_EQ(parse_in_every_way(plan.syntax, text).calls().at(0)[1], nlohmann::json::parse(arguments)) << text;
    return true;
}

TEST_P(Scripted, ReadsBackWhateverNamesItCanWrite) {
    int written = 0;
    for (const std::string name : {"page[size]", "[a", "a,b", "a b", "a:b", "a>b", "a<b", "a\"b", "{a}", " a", ""}) {
        const Json schema{{"properties", {{name, {{"const", 1}}}}}};
        const bool can = can_call(GetParam().format, schema.dump().c_str(), Json{{name, 1}}.dump().c_str());
        EXPECT_TRUE(can || written >= 4) << name;
        written += can ? 1 : 0;
    }
}

TEST_P(Scripted, TakesOtherArgumentsOnlyIfTheToolListsNone) {
    EXPECT_TRUE(can_call(GetParam().format, R"({"type": "object"})", R"({"a": 1})"));
    EXPECT_FALSE(can_call(GetParam().format, R"({"type": "object", "properties": {}})", R"({"a": 1})"));
}

TEST_P(Scripted, ReadsAValueByTheAlternativeThatTheWholeCallHas) {
    const char* schema = R"({"anyOf": [{"properties": {"a": {"type": "string"}, "kind": {"const": "text"}}},
                                       {"properties": {"a": {"type": "integer"}, "kind": {"const": "number"}}}]})";
    EXPECT_TRUE(can_call(GetParam().format, schema, R"({"a": "12", "kind": "text"})"));
    EXPECT_TRUE(can_call(GetParam().format, schema, R"({"a": 12, "kind": "number"})"));
}

TEST(Replies, OnlyEightTagsOfACallAreSettledByItsAlternative) {
    const auto last_of = [](int count) {
        Json texts = Json::object();
        Json numbers = Json::object();
        Json arguments = Json::object();
        for (int i = 0; i < count; ++i) {
            const std::string name = "a" + std::to_string(i);
            texts[name] = {{"type", "string"}};
            numbers[name] = {{"type", "integer"}};
            arguments[name] = "12";
        }
        texts["kind"] = {{"const", "text"}};
        numbers["kind"] = {{"const", "number"}};
        arguments["kind"] = "text";
        const Json schema{{"anyOf", Json::array({{{"properties", texts}}, {{"properties", numbers}}})}};
        const ReplyPlan plan = plan_for("qwen-xml", "think", {{{test::tool("f", schema.dump().c_str())}}});
        const Json call{{"function", {{"name", "f"}, {"arguments", arguments}}}};
        const std::string reply = write_calls(*plan.syntax.calls, Json::array({call}));
        return parse(plan.syntax, {reply}).calls().at(0)[1]["a" + std::to_string(count - 1)].dump();
    };
    EXPECT_EQ(last_of(8), R"("12")");
    EXPECT_EQ(last_of(9), "12");
}

TEST(Replies, ATagThatIsCostlyToCheckIsStillRead) {
    Json kinds = Json::array();
    for (const char* kind : {"a", "b", "c"})
        kinds.push_back(
            {{"type", "object"}, {"properties", {{"c", {{"$ref", "#/$defs/N"}}}, {"k", {{"const", kind}}}}}});
    Json schema = Json::parse(R"({"properties": {"v": {"anyOf": [{"$ref": "#/$defs/N"}, {"type": "string"}]}}})");
    schema["$defs"]["N"]["anyOf"] = kinds;
    Json value{{"k", "c"}};
    for (int depth = 0; depth < 20; ++depth) value = {{"c", value}, {"k", "c"}};
    const ReplyPlan plan = plan_for("qwen-xml", "think", {{{test::tool("f", schema.dump().c_str())}}});
    const Json call{{"function", {{"name", "f"}, {"arguments", {{"v", value}}}}}};
    EXPECT_EQ(parse(plan.syntax, {write_calls(*plan.syntax.calls, Json::array({call}))}).calls().size(), 1);
}

TEST(Replies, TagsAreReadByTheirSchema) {
    const Tool tool = test::tool("f", R"({"properties": {"any": {}, "name": {"type": ["string", "null"]},
        "size": {"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 5}]}, "list": {"type": "array"}}})");
    const ReplySyntax syntax = plan_for("seed-oss", "seed-oss", {{{tool}}}).syntax;
    const auto read = [&](const std::string& name, const std::string& text) {
        const std::string reply =
            "<seed:tool_call><function=f><parameter=" + name + ">" + text + "</parameter></function></seed:tool_call>";
        return parse_in_every_way(syntax, reply).calls().at(0)[1][name].dump();
    };
    EXPECT_EQ(read("name", "12"), R"("12")");
    EXPECT_EQ(read("name", "null"), "null");
    EXPECT_EQ(read("size", "3"), R"("3")");
    EXPECT_EQ(read("size", "7"), "7");
    EXPECT_EQ(read("any", "\"a\""), R"("\"a\"")");
    EXPECT_EQ(read("any", "\n a: b\n"), R"("\n a: b\n")");
    EXPECT_EQ(read("list", R"([True, None, 'it\'s "\x41"'])"), R"([true,null,"it's \"A\""])");
}

}  // namespace
}  // namespace quern
