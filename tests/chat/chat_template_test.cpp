#include "chat/chat_template.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "checkpoint/metadata.h"
#include "jinja/refusal.h"
#include "jinja/rendering.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern::test {
namespace {

Metadata gguf_with(const Metadata::Entries& entries) {
    Metadata gguf("model.gguf");
    for (const auto& [key, value] : entries) gguf.set(key, value);
    return gguf;
}

ChatTemplate chosen(const std::string& choice, NamedTokens tokens = {}) {
    return ChatTemplate::from_gguf(gguf_with({}), choice, std::move(tokens));
}

MarkedText render_json(const ChatTemplate& chat, std::string_view variables) {
    return chat.render(parse_json(variables, "the variables"));
}

MarkedText render_prompt(const ChatTemplate& chat, const std::vector<Message>& messages) {
    return chat.render({{"messages", describe_messages(messages)}, {"add_generation_prompt", true}});
}

std::string prompt_of(const ChatTemplate& chat) {
    return render_prompt(chat, {{"system", "S"}, {"user", "U"}, {"assistant", "A"}, {"user", "V"}}).text;
}

std::string folder_prompt(const ScratchFolder& folder, const std::string& choice = {}) {
    return prompt_of(ChatTemplate::from_folder(folder.path(), choice, {}));
}

TEST(ChatTemplate, MatchesTransformers) {
    const ChatTemplate agent = ChatTemplate::from_file("tests/data/templates/agent.jinja");
    const Json fixture = read_json_object("tests/data/templates/agent.json");
    ASSERT_FALSE(fixture["cases"].empty());
    for (const Json& test_case : fixture["cases"]) {
        if (test_case["output"].is_null()) {
            EXPECT_THROW(agent.render(test_case["variables"]), jinja::Refusal);
        } else {
            EXPECT_EQ(agent.render(test_case["variables"]).text, test_case["output"].get<std::string>());
        }
    }
}

TEST(ChatTemplate, HasTheDefaultsOfTransformers) {
    const ChatTemplate chat = chosen("{{ [tools, documents, add_generation_prompt] }}");
    EXPECT_EQ(render_json(chat, "{}").text, "[None, None, False]");
    EXPECT_EQ(prompt_of(chat), "[None, None, True]");
}

TEST(ChatTemplate, TrustsNamedTokensButNotWhatOverridesThem) {
    const ChatTemplate chat = chosen("{{ bos_token }}{{ extra }}", {{"bos_token", "<s>"}});
    EXPECT_EQ(show_marks(render_json(chat, R"({"extra": "<s>"})")), "<s>«<s>»");
    EXPECT_EQ(show_marks(render_json(chat, R"({"bos_token": "</s>"})")), "«</s>»");
}

TEST(ChatTemplate, TrustsOnlyOrdinaryRoles) {
    const ChatTemplate chat = chosen("{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}");
    EXPECT_EQ(show_marks(render_prompt(chat, {{"user", "<|end|>"}, {"end", "user"}, {"user|><|end", ""}})),
              "<|user|>«<|end|>»<|«end»|>«user»<|«user|><|end»|>");
}

TEST(ChatTemplate, ErrorsNameTheTemplateAndARemedy) {
    const Metadata gguf = gguf_with({{"tokenizer.chat_template", "\n{{ 1 + }}"}});
    EXPECT_ERROR(ChatTemplate::from_gguf(gguf, "", {}),
                 "the chat template in model.gguf, line 2: expected an expression but found '}}'; correct it");
    EXPECT_ERROR(prompt_of(chosen("{{ a.b }}")), "the text of --chat-template, line 1: 'a' is undefined; check");
    EXPECT_ERROR(prompt_of(chosen("{{ raise_exception('No system role') }}")), "conversation (No system role); change");
    EXPECT_ERROR(render_json(chosen("chatml"), "[]"), "not a JSON object");
    EXPECT_ERROR(render_json(chosen("chatml"), R"({"messages": ["hi"]})"), "a message is not a JSON object");
}

TEST(TemplateChoice, PicksAmongAGgufFilesTemplates) {
    const Metadata gguf = gguf_with({{"tokenizer.chat_template", "{{ 'main' }}"},
                                     {"tokenizer.chat_template.tool_use", "{{ 'tools' }}"},
                                     {"tokenizer.chat_template.chatml", "{{ 'own' }}"},
                                     {"tokenizer.chat_templates", std::vector<std::string>{"tool_use", "chatml"}}});
    const auto text = [&](const std::string& choice, std::string_view variables) {
        return render_json(ChatTemplate::from_gguf(gguf, choice, {}), variables).text;
    };
    EXPECT_EQ(text("", R"({"tools": null})"), "main");
    EXPECT_EQ(text("", R"({"tools": []})"), "tools");
    EXPECT_EQ(text("default", R"({"tools": []})"), "main");
    EXPECT_EQ(text("chatml", "{}"), "own");
    EXPECT_ERROR(text("tool-use", "{}"), "the names are 'chatml', 'default', 'tool_use', 'gemma', 'llama3'");
}

TEST(TemplateChoice, AFaultyToolTemplateDoesNotStopPlainChat) {
    const ChatTemplate chat = ChatTemplate::from_gguf(
        gguf_with({{"tokenizer.chat_template", "{{ 1 }}"}, {"tokenizer.chat_template.tool_use", "{{"}}), "", {});
    EXPECT_EQ(prompt_of(chat), "1");
    EXPECT_ERROR(render_json(chat, R"({"tools": []})"), "the chat template 'tool_use' in model.gguf, line 1");
}

TEST(TemplateChoice, NeverFallsBackSilently) {
    const auto error = [](const Metadata::Entries& entries) {
        return error_of([&] { ChatTemplate::from_gguf(gguf_with(entries), "", {}); });
    };
    const auto names_both = testing::AllOf(testing::HasSubstr("--raw"), testing::HasSubstr("--chat-template"));
    EXPECT_THAT(error({}), names_both);
    EXPECT_THAT(error({{"tokenizer.chat_template", ""}}), names_both);
    EXPECT_THAT(error({{"tokenizer.chat_template", "vicuna"}}), names_both);
    EXPECT_THAT(error({{"tokenizer.ggml.pre", "tekken"}, {"tokenizer.ggml.tokens", std::vector<std::string>{"a"}}}),
                names_both);
    EXPECT_THAT(error({{"tokenizer.chat_template.rag", "{{ 1 }}"}}), testing::HasSubstr("with one of 'rag'"));
    EXPECT_THAT(error_of([] { folder_prompt(ScratchFolder()); }), names_both);
}

TEST(TemplateChoice, KnowsFormatsByNameOrVocabulary) {
    const auto prompt = [](const Metadata::Entries& entries) {
        return prompt_of(ChatTemplate::from_gguf(gguf_with(entries), "", {}));
    };
    const std::string v3 = prompt_of(chosen("mistral-v3-tekken"));
    const std::string v7 = prompt_of(chosen("mistral-v7-tekken"));
    EXPECT_EQ(prompt({{"tokenizer.chat_template", "mistral-v7-tekken"}}), v7);
    std::vector<std::string> tokens = {"[INST]", "[/INST]"};
    EXPECT_EQ(prompt({{"tokenizer.ggml.pre", "tekken"}, {"tokenizer.ggml.tokens", tokens}}), v3);
    tokens.emplace_back("[SYSTEM_PROMPT]");
    EXPECT_EQ(prompt({{"tokenizer.ggml.pre", "tekken"}, {"tokenizer.ggml.tokens", tokens}}), v7);

    const ScratchFolder folder;
    folder.write("tekken.json", R"({"version": 1, "config": {"version": "v3"}})");
    EXPECT_EQ(folder_prompt(folder), v3);
    folder.write("tekken.json", R"({"vocab": ["version"], "config": {"version":"v13"}})");
    EXPECT_EQ(folder_prompt(folder), v7);
    folder.write("tekken.json", R"({"config": {"version")");
    EXPECT_ERROR(folder_prompt(folder), "tekken.json names no version");
}

TEST(TemplateChoice, GivesAWorldVocabularyItsFormat) {
    const std::string world = prompt_of(chosen("rwkv-world"));
    EXPECT_EQ(prompt_of(ChatTemplate::from_gguf(gguf_with({{"tokenizer.ggml.model", "rwkv"}}), "", {})), world);
    EXPECT_EQ(prompt_of(ChatTemplate::from_gguf(gguf_with({{"tokenizer.chat_template", "rwkv-world"}}), "", {})),
              world);
    const ScratchFolder folder;
    folder.write("rwkv_vocab_v20230424.txt", "");
    EXPECT_EQ(folder_prompt(folder), world);
    folder.write("chat_template.jinja", "{{ 1 }}");
    EXPECT_EQ(folder_prompt(folder), "1");
}

TEST(TemplateChoice, KnowsAFormatByItsEos) {
    const auto prompt = [](const std::vector<std::string>& tokens, int64_t eos = 0) {
        const Metadata gguf = gguf_with({{"tokenizer.ggml.tokens", tokens}, {"tokenizer.ggml.eos_token_id", eos}});
        return prompt_of(ChatTemplate::from_gguf(gguf, "", {}));
    };
    EXPECT_EQ(prompt({"<|im_end|>", "<|im_start|>", "<|eot_id|>", "<|start_header_id|>"}), prompt_of(chosen("chatml")));
    EXPECT_EQ(prompt({"<|eot_id|>", "<|start_header_id|>"}), prompt_of(chosen("llama3")));
    EXPECT_EQ(prompt({"<seed:eos>", "<seed:bos>"}), prompt_of(chosen("seed_oss")));
    EXPECT_ERROR(prompt({"<|endoftext|>", "<|im_end|>", "<|im_start|>"}), "has no chat template");
    EXPECT_ERROR(prompt({"<|im_end|>", "<|im_start|>", "<|im_sep|>"}), "has no chat template");
    EXPECT_ERROR(prompt({"<seed:eos>"}, 1), "has no chat template");

    const std::vector<std::string> gemma{"<eos>", "<start_of_turn>", "<end_of_turn>"};
    EXPECT_ERROR(prompt(gemma), "has no chat template");
    const Metadata tuned =
        gguf_with({{"tokenizer.ggml.tokens", gemma}, {"tokenizer.ggml.eos_token_ids", std::vector<int64_t>{0, 2}}});
    EXPECT_EQ(prompt_of(ChatTemplate::from_gguf(tuned, "", {{"bos_token", "<bos>"}})), prompt_of(chosen("gemma")));
}

TEST(TemplateChoice, FollowsAFoldersPrecedence) {
    const ScratchFolder folder;
    folder.write("tekken.json", R"({"config": {"version": "v3"}})");
    folder.write("tokenizer_config.json", R"({"chat_template": "{{ 1 }}"})");
    EXPECT_EQ(folder_prompt(folder), "1");
    folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "default", "template": "{{ 2 }}"},
                                                                {"name": "rag", "template": "{{ 3 }}"}]})");
    EXPECT_EQ(folder_prompt(folder) + folder_prompt(folder, "rag"), "23");
    folder.write("chat_template.json", R"({"chat_template": "{{ 4 }}"})");
    EXPECT_EQ(folder_prompt(folder), "4");
    folder.write("chat_template.jinja", "{{ 5 }}");
    folder.write("additional_chat_templates/brief.jinja", "{{ 6 }}");
    EXPECT_EQ(folder_prompt(folder) + folder_prompt(folder, "brief"), "56");
    EXPECT_ERROR(folder_prompt(folder, "rag"), "the names are 'brief', 'default'");
}

TEST(TemplateChoice, RefusesAMisshapenConfig) {
    const ScratchFolder folder;
    for (const char* entry : {"1", "[1]", R"([{"name": "default"}])", R"({"default": 1})"}) {
        folder.write("tokenizer_config.json", fmt::format(R"({{"chat_template": {}}})", entry));
        EXPECT_ERROR(folder_prompt(folder), "chat_template should be text or a list of named templates") << entry;
    }
}

TEST(TemplateChoice, ReadsAFileOrInlineText) {
    const ScratchFolder folder;
    EXPECT_EQ(prompt_of(chosen(folder.write("bom.jinja", "\xEF\xBB\xBF{{ 1 }}\r\n"))), "1");
    EXPECT_EQ(prompt_of(chosen("{{ 2 }}{#" + std::string(5000, 'a') + "#}")), "2");
    EXPECT_ERROR(chosen(folder.write("wide.jinja", "\xFF\xFE{")), "is UTF-16; save it as UTF-8");
    EXPECT_ERROR(chosen(folder.write("bare.jinja", std::string_view("{\0{\0", 4))), "is UTF-16");
    EXPECT_ERROR(chosen(folder.path() / "absent.jinja"), "is not a template's name, a file or Jinja text");
}

TEST(BuiltinTemplates, WriteTheirFormats) {
    EXPECT_EQ(prompt_of(chosen("chatml")),
              "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"
              "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n");
    EXPECT_EQ(prompt_of(chosen("gemma")),
              "<bos><start_of_turn>user\nS\n\nU<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n"
              "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n");
    EXPECT_EQ(render_prompt(chosen("llama3"), {{"user", " U\n"}}).text,
              "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
              "<|start_header_id|>assistant<|end_header_id|>\n\n");
    EXPECT_EQ(prompt_of(chosen("mistral-v3-tekken")), "<s>[INST]U[/INST]A</s>[INST]S\n\nV[/INST]");
    EXPECT_EQ(prompt_of(chosen("mistral-v7-tekken")),
              "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]U[/INST]A</s>[INST]V[/INST]");
    EXPECT_EQ(render_prompt(chosen("seed_oss"), {{"user", "U "}, {"assistant", " A"}}).text,
              "<seed:bos>user\nU <seed:eos><seed:bos>assistant\nA<seed:eos><seed:bos>assistant\n");
    EXPECT_EQ(prompt_of(chosen("phi3")),
              "<|system|>\nS<|end|>\n<|user|>\nU<|end|>\n<|assistant|>\nA<|end|>\n<|user|>\nV<|end|>\n<|assistant|>\n");
}

TEST(BuiltinTemplates, Llama3WritesATokenForEachImage) {
    const auto parts = R"({"messages": [{"role": "user", "content": [
        {"type": "image"}, {"type": "image"}, {"type": "text", "text": "<|image|>?"}]}]})";
    EXPECT_THAT(show_marks(render_json(chosen("llama3"), parts)),
                testing::EndsWith("\n\n<|image|><|image|>«<|image|>?»<|eot_id|>"));
    EXPECT_ERROR(render_json(chosen("llama3"), R"({"messages": [{"role": "user", "content": [{"type": "audio"}]}]})"),
                 "only text and images");
}

TEST(BuiltinTemplates, RwkvWorldKeepsBlankLinesForTheEndsOfTurns) {
    const ChatTemplate chat = chosen("rwkv-world", {{"bos_token", "<s>"}});
    EXPECT_EQ(prompt_of(chat), "<s>System: S\n\nUser: U\n\nAssistant: A\n\nUser: V\n\nAssistant:");
    EXPECT_EQ(render_prompt(chat, {{"user", " a\r\n\r\n\n  b\n\n"}}).text, "<s>User: a\n  b\n\nAssistant:");
}

TEST(BuiltinTemplates, JoinTextPartsAndRefuseTheRest) {
    const ChatTemplate chat = chosen("mistral-v3-tekken");
    const auto parts = R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "</s>"}]}]})";
    EXPECT_EQ(show_marks(render_json(chat, parts)), "<s>[INST]«</s>»[/INST]");
    EXPECT_ERROR(render_json(chat, R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})"), "only text");
    EXPECT_ERROR(render_json(chat, R"({"messages": [], "tools": [{}]})"), "take no tools");
    EXPECT_ERROR(render_prompt(chat, {{"tool", "T"}}), "only system, user and assistant messages");
    EXPECT_ERROR(render_prompt(chat, {{"system", "S"}}), "needs a user message");
}

}  // namespace
}  // namespace quern::test
