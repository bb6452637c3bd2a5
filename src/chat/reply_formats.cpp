#include "chat/reply_formats.h"

namespace quern {

namespace {

using Arguments = CallFormat::Arguments;

constexpr const char* kNamed = R"({"name": ")";
constexpr const char* kWithArguments = R"(", "arguments": )";

CallFormat function_tags(const std::string& name, const std::string& wrapper, const std::string& padding) {
    return {.name = name,
            .trigger = "<" + wrapper + ">",
            .call_open = {"<" + wrapper + ">\n<function="},
            .name_close = {">\n"},
            .call_close = {"</function>\n</" + wrapper + ">"},
            .separator = "\n",
            .arguments = Arguments::Tagged,
            .tags = {"<parameter=", ">" + padding, ">" + padding, padding, "</parameter>", "\n"}};
}

CallFormat glm(const std::string& name, const std::string& gap) {
    const std::string before_value = "</arg_key>" + gap + "<arg_value>";
    return {.name = name,
            .trigger = "<tool_call>",
            .call_open = {"<tool_call>"},
            .name_close = {gap},
            .call_close = {"</tool_call>"},
            .separator = gap,
            .arguments = Arguments::Tagged,
            .tags = {"<arg_key>", before_value, before_value, "", "</arg_value>", gap}};
}

/// `prefix` starts each tag's name.
CallFormat invocations(const std::string& name, const std::string& wrapper, const std::string& prefix,
                       const std::string& before_text, const std::string& before_value) {
    return {.name = name,
            .trigger = "<" + wrapper + ">",
            .section_open = "<" + wrapper + ">\n",
            .call_open = {"<" + prefix + "invoke name=\""},
            .name_close = {"\">\n"},
            .call_close = {"</" + prefix + "invoke>"},
            .separator = "\n",
            .section_close = "\n</" + wrapper + ">",
            .arguments = Arguments::Tagged,
            .tags = {"<" + prefix + "parameter name=\"", before_text, before_value, "", "</" + prefix + "parameter>",
                     "\n"}};
}

CallFormat deepseek_tags(const std::string& name, const std::string& wrapper) {
    return invocations(name, "｜DSML｜" + wrapper, "｜DSML｜", R"(" string="true">)", R"(" string="false">)");
}

CallFormat deepseek_json(const std::string& name, const std::string& call_open, const std::string& name_close,
                         const std::string& call_close, const std::string& separator) {
    return {.name = name,
            .trigger = "<｜tool▁calls▁begin｜>",
            .section_open = "<｜tool▁calls▁begin｜>",
            .call_open = {"<｜tool▁call▁begin｜>" + call_open},
            .name_close = {name_close},
            .call_close = {call_close + "<｜tool▁call▁end｜>"},
            .separator = separator,
            .section_close = "<｜tool▁calls▁end｜>"};
}

std::vector<CallFormat> make_call_formats() {
    using std::string;
    return {
        {.name = "hermes",
         .trigger = "<tool_call>",
         .call_open = {string("<tool_call>\n") + kNamed},
         .name_close = {kWithArguments},
         .call_close = {"}\n</tool_call>"},
         .separator = "\n"},
        function_tags("qwen-xml", "tool_call", "\n"),
        function_tags("seed-oss", "seed:tool_call", ""),
        {.name = "llama3",
         .trigger = "",
         .call_open = {kNamed, string("<|python_tag|>") + kNamed, R"({"type": "function", "name": ")",
                       R"(<|python_tag|>{"type": "function", "name": ")"},
         .name_close = {R"(", "parameters": )"},
         .call_close = {"}"},
         .separator = "; ",
         .is_parallel = false},
        {.name = "mistral",
         .trigger = "[TOOL_CALLS]",
         .call_open = {"[TOOL_CALLS]"},
         .name_close = {"[ARGS]", "[CALL_ID]{id}[ARGS]"}},
        {.name = "mistral-list",
         .trigger = "[TOOL_CALLS]",
         .section_open = "[TOOL_CALLS][",
         .call_open = {kNamed},
         .name_close = {kWithArguments},
         .call_close = {R"(, "id": "{id}"})", "}"},
         .separator = ", ",
         .section_close = "]"},
        deepseek_json("deepseek-r1", "function<｜tool▁sep｜>", "\n```json\n", "\n```", "\n"),
        deepseek_json("deepseek-v3.1", "", "<｜tool▁sep｜>", "", ""),
        deepseek_tags("deepseek-v3.2", "function_calls"),
        deepseek_tags("deepseek-v4", "tool_calls"),
        glm("glm-4.5", "\n"),
        glm("glm-4.7", ""),
        {.name = "gemma4",
         .trigger = "<|tool_call>",
         .call_open = {"<|tool_call>call:"},
         .call_close = {"<tool_call|>"},
         .arguments = Arguments::Quoted,
         .notation = {R"(<|"|>)", true}},
        {.name = "minimax-m1",
         .trigger = "<tool_calls>",
         .section_open = "<tool_calls>\n",
         .call_open = {kNamed},
         .name_close = {kWithArguments},
         .call_close = {"}"},
         .separator = "\n",
         .section_close = "\n</tool_calls>"},
        invocations("minimax-m2", "minimax:tool_call", "", "\">", "\">"),
        // Its template names the tool before the channel, and the model usually after it.
        {.name = "gpt-oss",
         .trigger = "",
         .call_open = {" to=functions.", "<|channel|>commentary to=functions.", "<|channel|>analysis to=functions."},
         .name_close = {"<|channel|>commentary json<|message|>", "<|channel|>commentary <|constrain|>json<|message|>",
                        "<|channel|>commentary<|message|>", " <|constrain|>json<|message|>", " json<|message|>",
                        " code<|message|>", "<|message|>"},
         .is_parallel = false},
    };
}

}  // namespace

std::span<const ReasoningFormat> reasoning_formats() {
    static const std::vector<ReasoningFormat> formats{
        {"think", "<think>", "</think>", "\n\n"},
        {"seed-oss", "<seed:think>", "</seed:think>"},
        {"mistral", "[THINK]", "[/THINK]"},
        {"gemma4", "<|channel>thought", "<channel|>"},
        {"gpt-oss", "<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "", "<|channel|>final<|message|>",
         "<|channel|>commentary<|message|>"}};
    return formats;
}

std::span<const CallFormat> call_formats() {
    static const std::vector<CallFormat> formats = make_call_formats();
    return formats;
}

}  // namespace quern
