// Conversations with tools, through templates of every temper.
#include <gmock/gmock.h>

#include "base/files.h"
#include "chat/replies.h"
#include "checkpoint/metadata.h"

namespace quern {
namespace {

using testing::HasSubstr;

ChatFormat format_of(const std::string& source) {
    return ChatFormat(ChatTemplate::from_gguf(Metadata(), source, {{"bos_token", "<s>"}, {"eos_token", "</s>"}}));
}

/// As in Ollama's API, the second call and its result have no id.
const Json kConversation = Json::parse(R"([
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": "", "tool_calls": [
        {"id": "call_1", "type": "function", "function": {"name": "weather",
         "arguments": {"city": "Å \"x\"\nby", "days": 2, "more": {"k": [true, "y"]}, "zip": "12345"}}},
        {"type": "function", "function": {"name": "time", "arguments": {}}}]},
    {"role": "tool", "content": "Dry.", "tool_call_id": "call_1"},
    {"role": "tool", "content": "Noon."}])");

std::string render(const ChatFormat& format, const Json& messages = kConversation,
                   const ReasoningWishes& reasoning = {}) {
    return format.render(messages, test::weather_tools(), reasoning, {{"add_generation_prompt", true}}).text;
}

constexpr const char* kPlainLoop = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";

TEST(ChatFormat, SuppliesToolsCallsAndResultsThatATemplateDrops) {
    const std::string text =
        render(format_of(R"({% for m in messages if m.role != 'tool' %}[{{ m.role }}]{{ m.content }}{% endfor %})"));
    EXPECT_THAT(text, testing::StartsWith("[system]Be brief.\n\nYou can call these tools:\n\n{\"name\": \"weather\", "
                                          "\"description\": \"Does weather.\""));
    EXPECT_THAT(text, testing::EndsWith(R"([user]Rain?[assistant]<tool_call>
{"name": "weather", "arguments": {"city": "Å \"x\"\nby", "days": 2, "more": {"k": [true, "y"]}, "zip": "12345"}}
</tool_call>
<tool_call>
{"name": "time", "arguments": {}}
</tool_call>[user]<tool_response>
Dry.
</tool_response>
<tool_response>
Noon.
</tool_response>)"));
    EXPECT_EQ(render(format_of(kPlainLoop)), text);
    EXPECT_THAT(render(format_of("{% for m in messages %}{{ '>' if m.role == 'tool' }}{{ m.content }}{% endfor %}")),
                testing::EndsWith(">Dry.>Noon."));
}

TEST(ChatFormat, GivesAStrictTemplateWhatItDemands) {
    const ChatFormat format = format_of(R"({{ tools | tojson }}{% for m in messages -%}
        {% if m.role == 'system' or (m.role == 'user' and not loop.first and loop.previtem.role == 'user') %}{{ raise_exception('role') }}{% endif -%}
        {% if m.tool_calls and (m.tool_calls | length > 1 or m.tool_calls[0].id | length != 9) %}{{ raise_exception('calls') }}{% endif -%}
        [{{ m.role }}]{{ m.content }}{{ m.name }}
        {%- for c in m.tool_calls or [] %}{{ '[TOOL_CALLS]' + c.function.name + '[ARGS]' + c.function.arguments }}{% endfor -%}
        {% if m.role == 'tool' and m.tool_call_id != loop.previtem.tool_calls[0].id %}{{ raise_exception('id') }}{% endif -%}
    {% endfor %})");
    EXPECT_EQ(format.traits().calls->name, "mistral");
    Json messages = kConversation;
    messages.insert(messages.begin() + 1, Json{{"role", "user"}, {"content", "Hello."}});
    const std::string text = render(format, messages);
    EXPECT_THAT(text, HasSubstr("[user]Be brief.\n\nHello.\n\nRain?[assistant][TOOL_CALLS]weather[ARGS]{\"city\": "));
    EXPECT_THAT(text, testing::EndsWith("[tool]Dry.weather[assistant][TOOL_CALLS]time[ARGS]{}[tool]Noon.time"));
    EXPECT_THAT(text, testing::Not(HasSubstr("You can call")));
}

TEST(ChatFormat, LeavesWhatATemplateTakesAsItIs) {
    const Json messages = Json::parse(
        R"([{"role": "user", "content": "a"}, {"role": "user", "content": "b"}, {"role": "system", "content": "c"}])");
    EXPECT_EQ(format_of(kPlainLoop).render(messages, {}, {}, Json::object()).text, "[user]a[user]b[system]c");
}

TEST(ChatFormat, GivesSmolLm3ItsToolsUnderItsOwnName) {
    const ChatFormat format = format_of(
        std::string("{% if xml_tools %}{{ xml_tools }} Use <tool_call> with arguments.{% endif %}") + kPlainLoop);
    EXPECT_THAT(render(format), testing::AllOf(HasSubstr("Does weather."), testing::Not(HasSubstr("You can call")),
                                               HasSubstr("[assistant]<tool_call>")));
}

TEST(ChatFormat, GivesDefaultsAsTextToATemplateThatJoinsThem) {
    const ChatFormat format = format_of(R"({% for t in tools %}{{ t.function.description }} <tool_call> arguments
        {%- for p in t.function.parameters.properties.values() if p.enum %}{{ '=' + p.default }}{% endfor %}{% endfor %})");
    const Tool tool = test::tool("f", R"({"properties": {"a": {"enum": [1, null], "default": null}}})");
    EXPECT_THAT(format.render(kConversation, {&tool, 1}, {}, Json::object()).text, testing::EndsWith("=null"));
}

TEST(ChatFormat, PassesOnTheSwitchesForReasoning) {
    const ChatFormat format = format_of("{{ enable_thinking }},{{ reasoning_effort }},{{ thinking_budget }}");
    const auto switches = [&](const ReasoningWishes& wishes) { return render(format, kConversation, wishes); };
    EXPECT_EQ(switches({}), ",,");
    EXPECT_EQ(switches({.is_on = false, .budget = 9}), "False,,0");
    EXPECT_EQ(switches({.effort = "high", .budget = 512}), "True,high,512");
    EXPECT_EQ(switches({.effort = "none"}), "False,none,0");
}

/// They are other people's files, such as those in llama.cpp's models/templates.
TEST(RealTemplates, ShowEverythingAndTheirCallsParseBack) {
    const char* folder = std::getenv("QUERN_TEMPLATE_DIR");
    if (folder == nullptr) GTEST_SKIP() << "QUERN_TEMPLATE_DIR is not set, so NO REAL TEMPLATE was tried";
    const std::map<std::string, std::string> expected{{"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "hermes"},
                                                      {"Qwen-Qwen2.5-7B-Instruct", "hermes"},
                                                      {"Qwen-Qwen3-0.6B", "hermes"},
                                                      {"HuggingFaceTB-SmolLM3-3B", "hermes"},
                                                      {"Qwen3-Coder", "qwen-xml"},
                                                      {"Qwen3.5-4B", "qwen-xml"},
                                                      {"ByteDance-Seed-OSS", "seed-oss"},
                                                      {"meta-llama-Llama-3.1-8B-Instruct", "llama3"},
                                                      {"meta-llama-Llama-3.2-3B-Instruct", "llama3"},
                                                      {"Mistral-Small-3.2-24B-Instruct-2506", "mistral"},
                                                      {"mistralai-Ministral-3-14B-Reasoning-2512", "mistral"},
                                                      {"unsloth-mistral-Devstral-Small-2507", "mistral"},
                                                      {"mistralai-Mistral-Nemo-Instruct-2407", "mistral-list"},
                                                      {"deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "deepseek-r1"},
                                                      {"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "deepseek-r1"},
                                                      {"deepseek-ai-DeepSeek-V3.1", "deepseek-v3.1"},
                                                      {"deepseek-ai-DeepSeek-V3.2", "deepseek-v3.2"},
                                                      {"deepseek-ai-DeepSeek-V4", "deepseek-v4"},
                                                      {"GLM-4.6", "glm-4.5"},
                                                      {"GLM-4.7-Flash", "glm-4.7"},
                                                      {"google-gemma-4-31B-it", "gemma4"},
                                                      {"google-gemma-2-2b-it", "hermes"},
                                                      {"MiniMax-M1", "minimax-m1"},
                                                      {"MiniMax-M2", "minimax-m2"},
                                                      {"openai-gpt-oss-120b", "gpt-oss"}};
    int tried = 0;
    for (const auto& [name, format_name] : expected) {
        const std::filesystem::path file = std::filesystem::path(folder) / (name + ".jinja");
        if (!std::filesystem::exists(file)) continue;
        SCOPED_TRACE(name);
        ++tried;
        const ChatFormat format = format_of(read_file(file));
        ASSERT_EQ(format.traits().calls->name, format_name);
        const std::string text = render(format);
        for (const char* part : {"Be brief.", "Does weather.", "Rain?", "Dry.", "Noon."})
            EXPECT_THAT(text, HasSubstr(part));

        const ReplySyntax syntax = format.plan_reply({}, "", {{test::weather_tools()}}).syntax;
        nlohmann::json found = nlohmann::json::array();
        for (size_t at = text.find("Rain?"); at < text.size() && found.size() < 2; ++at) {
            const auto is_here = [&](const std::string& trigger) {
                return text.compare(at, trigger.size(), trigger) == 0;
            };
            if (std::ranges::none_of(syntax.triggers(), is_here)) continue;
            for (const nlohmann::json& call : test::parse(syntax, {std::string_view(text).substr(at)}).calls())
                found.push_back(call);
        }
        const Json& calls = kConversation[2]["tool_calls"];
        ASSERT_EQ(found.size(), 2) << text;
        for (size_t i = 0; i < 2; ++i)
            EXPECT_EQ(found[i], nlohmann::json::array(
                                    {calls[i]["function"]["name"], nlohmann::json(calls[i]["function"]["arguments"])}));
    }
    RecordProperty("templates", tried);
    EXPECT_GT(tried, 0);
}

}  // namespace
}  // namespace quern
