#include "support/errors.h"
#include "support/scratch_folder.h"
#include "tokenizer/fixtures.h"
#include "tokenizer/json_components.h"

namespace quern::test {
namespace {

/// A three-token file, changed by a JSON merge patch.
Tokenizer load(std::string_view patch, std::string_view tokenizer_config = "{}", std::string_view config = "{}") {
    Json file =
        parse_json(R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})", "file");
    file.merge_patch(parse_json(patch, "patch"));
    const ScratchFolder folder;
    folder.write("tokenizer.json", file.dump());
    folder.write("tokenizer_config.json", tokenizer_config);
    folder.write("config.json", config);
    return Tokenizer::from_folder(folder.path());
}

TEST(FolderTokenizer, EachStageMatchesTheReference) {
    for (const Json& row : read_fixture("stages.json")) {
        tokenizer::Pipeline pipeline;
        tokenizer::read_stages(row.at("settings"), "tokenizer.json", pipeline);
        const MarkedText normalized = pipeline.normalizer.apply({row.at("text"), {}});
        const tokenizer::Words words = pipeline.pre_tokenizer.apply(normalized.text, true);
        std::vector<std::string> found;
        for (const ByteRange range : words.ranges) found.emplace_back(words.at(range));
        EXPECT_EQ(found, row.at("words").get<std::vector<std::string>>()) << row["settings"];
    }
}

TEST(FolderTokenizer, CombinesTheSettingsFilesAsTransformersDoes) {
    for (const Json& row : read_fixture("settings.json")) {
        SCOPED_TRACE(row.at("files").dump());
        const ScratchFolder folder;
        folder.write("tokenizer.json", read_file(fixture_path("qwen2/tokenizer.json")));
        for (const auto& [name, content] : row.at("files").items()) folder.write(name, content.dump());
        const Tokenizer tokenizer = Tokenizer::from_folder(folder.path());
        EXPECT_EQ(tokenizer.with_specials(tokenizer.encode(row.at("text").get<std::string>())),
                  row.at("ids").get<Tokens>());
        EXPECT_EQ(tokenizer.named_tokens(), (row.at("named").get<std::map<std::string, std::string>>()));
    }
}

TEST(FolderTokenizer, ReadsBothSpellingsOfMerges) {
    EXPECT_EQ(load("{}").encode("aab"), (Tokens{0, 2}));
    EXPECT_EQ(load(R"({"model": {"merges": [["a", "b"]]}})").encode("aab"), (Tokens{0, 2}));
}

TEST(FolderTokenizer, UnknownCharactersAreDroppedNamedOrFused) {
    EXPECT_EQ(load("{}").encode("a??b"), (Tokens{2}));
    EXPECT_EQ(load(R"({"model": {"vocab": {"U": 3}, "unk_token": "U"}})").encode("a??b"), (Tokens{0, 3, 3, 1}));
    EXPECT_EQ(load(R"({"model": {"vocab": {"U": 3}, "unk_token": "U", "fuse_unk": true}})").encode("a??b"),
              (Tokens{0, 3, 1}));
}

TEST(FolderTokenizer, IdsMayHaveGaps) {
    const Tokenizer tokenizer = load(R"({"added_tokens": [{"id": 9, "content": "<|im_end|>", "special": true}]})");
    EXPECT_EQ(tokenizer.size(), 10);
    EXPECT_EQ(tokenizer.end_tokens(), Tokens{9});
    EXPECT_EQ(decode_all(tokenizer, {0, 5, 9, 1}), "a b");  // without a decoder, tokens are words
}

TEST(FolderTokenizer, TakesUnnamedBosAndEosFromTheModelsConfig) {
    const Tokenizer tokenizer = load(R"({"added_tokens": [{"id": 3, "content": "<e>", "special": true}]})",
                                     R"({"bos_token": null, "model_max_length": 1000000000000000019884624838656})",
                                     R"({"bos_token_id": 3, "eos_token_id": 3})");
    EXPECT_EQ(tokenizer.bos(), std::nullopt);
    EXPECT_EQ(tokenizer.eos(), 3);
}

TEST(FolderTokenizer, RefusesByNameWhatItDoesNotImplement) {
    const std::pair<std::string_view, std::string_view> cases[] = {
        {R"({"model": {"type": "WordLevel"}})", "model 'WordLevel'"},
        {R"({"model": {"dropout": 0.1}})", "'dropout'"},
        {R"({"model": {"end_of_word_suffix": "</w>"}})", "'end_of_word_suffix'"},
        {R"({"model": {"novel": 1}})", "'novel'"},
        {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}})", "'Nmt'"},
        {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "'UnicodeScripts'"},
        {R"({"pre_tokenizer": {"type": "Digits", "base": 8}})", "'base'"},
        {R"({"pre_tokenizer": {"type": "Punctuation", "behavior": "Twice"}})", "'behavior'"},
        {R"({"pre_tokenizer": {"type": "Split", "pattern": {"String": ""}}})", "'pattern.String'"},
        {R"({"post_processor": {"type": "Novel"}})", "'Novel'"},
        {R"({"post_processor": {"type": "TemplateProcessing", "single": []}})", "'single'"},
        {R"({"decoder": {"type": "CTC"}})", "'CTC'"},
        {R"({"decoder": {"type": "Strip", "content": " ", "start": 1, "stop": 0}})", "'Strip'"},
    };
    for (const auto& entry : cases) EXPECT_ERROR(load(entry.first), std::string(entry.second));
    EXPECT_ERROR(load("{}", R"({"split_special_tokens": true})"), "split_special_tokens");
}

TEST(FolderTokenizer, RefusesPatternsThatPcre2WouldReadDifferently) {
    for (const char* pattern :
         {R"(\d{1,3}+)", R"(\h)", R"(\C)", "(?m:.)", "[a&&b]", "[[:alpha:]]", "[a", "(*ACCEPT)"}) {
        EXPECT_ERROR(tokenizer::Pattern::regex(pattern), "not supported");
    }
    for (const char* pattern : {"(", "a\\", R"(\p{)", R"(\x{)", R"(\p{Novel})"}) {
        EXPECT_ERROR(tokenizer::Pattern::regex(pattern), "does not compile");
    }
}

TEST(FolderTokenizer, RefusesCorruptFiles) {
    const std::pair<std::string_view, std::string_view> cases[] = {
        {R"({"model": null})", "model.vocab should be an object"},
        {R"({"model": {"vocab": {"c": 4000000000}}})", "the id 4000000000"},
        {R"({"model": {"vocab": {"c": -1}}})", "the id -1"},
        {R"({"model": {"type": "Unigram", "vocab": [["a"]]}})", "is not a token and its score"},
        {R"({"model": {"type": "Unigram", "vocab": [["a", 0]], "unk_id": 1}})", "no token for unknown characters"},
        {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAAAAA="}})", "is corrupt"},
        {R"({"post_processor": {"type": "BertProcessing", "cls": ["a", 0], "sep": ["b", 7]}})", "adds the id 7"},
        {R"({"model": {"vocab": {"c": "x"}}})", "the token 'c'"},
        {R"({"model": {"vocab": {"c": 1}}})", "both 'b' and 'c'"},
        {R"({"model": {"merges": null}})", "model.merges should be a list"},
        {R"({"model": {"merges": ["b a"]}})", "the vocabulary lacks"},
        {R"({"model": {"merges": [["a"]]}})", "not a pair"},
        {R"({"added_tokens": [{"id": 2147483647, "content": "x"}]})", "the id 2147483647"},
        {R"({"added_tokens": [7]})", "lacks the key"},
        {R"({"normalizer": {"type": "Sequence"}})", "normalizers"},
        {R"({"normalizer": 5})", "normalizer"},
        {R"({"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}}],
                                "special_tokens": {"s": {"ids": [3]}}}})",
         "adds the id 3"},
    };
    for (const auto& entry : cases) EXPECT_ERROR(load(entry.first), std::string(entry.second));
    EXPECT_ERROR(load("{}", R"({"added_tokens_decoder": {"x": {"content": "y"}}})"), "out of range");

    const ScratchFolder folder;
    EXPECT_ERROR(Tokenizer::from_folder(folder.path()), "has no tokenizer.json; ");
    for (const char* text : {"", "[]", R"({"model": {"voc)"}) {
        folder.write("tokenizer.json", text);
        EXPECT_ERROR(Tokenizer::from_folder(folder.path()), "not a valid JSON object");
    }
}

}  // namespace
}  // namespace quern::test
