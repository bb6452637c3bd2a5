// The input's parts are a text, GGUF's tokenizer keys as JSON, and a folder's files, which count if there are no keys.
#include "tokenizer/tokenizer.h"

#include <algorithm>

#include "fuzz/harness.h"
#include "tokenizer/fixtures.h"
#include "tokenizer/world.h"

namespace quern::fuzz {

namespace {

constexpr std::array<std::string_view, 5> kFiles{"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                                 "added_tokens.json", tokenizer::kWorldVocabularyFile};
constexpr const char* kText = "<s> The caf\u00E9's 12345  \u4F60\u597D\n\n\U0001F600 \uFB01x\xFF</s>[SEP]";

std::string world_vocabulary() {
    std::string lines;
    for (int byte = 0; byte < 256; ++byte) lines += fmt::format("{} b'\\x{:02x}' 1\n", byte + 1, byte);
    return lines + "257 '\\n\\n' 2\n258 \"'s\" 2\n259 '\\u4f60' 3\n260 'The' 3\n";
}

Inputs seeds() {
    Inputs inputs{join_parts({kText, "", "", "", "", "", world_vocabulary()})};
    for (const auto& path : files_under(test::fixture_path(""), "gguf.json", ""))
        inputs.push_back(join_parts({kText, parse_json(read_file(path), "a seed").at(0).dump()}));
    for (const auto& path : files_under(test::fixture_path(""), "tokenizer.json", "")) {
        inputs.push_back(
            join_parts({kText, "", read_file(path), read_file(path.parent_path() / kFiles[1]),
                        R"({"pad_token": {"content": "a"}, "additional_special_tokens": ["b"]})", R"({"a": 5})"}));
    }
    return inputs;
}

void require_sound(const Tokenizer& tokenizer, const std::vector<Token>& tokens) {
    require(std::ranges::all_of(tokens, [&](Token token) { return token >= 0 && token < tokenizer.size(); }),
            "every token is in the vocabulary");
    Json(test::decode_all(tokenizer, tokens)).dump();  // which throws for anything but UTF-8
}

Tokenizer load(std::string_view input) {
    if (const std::string_view keys = take_part(input); !keys.empty())
        return Tokenizer::from_gguf(Metadata::from_json_text(keys, "model.gguf"));
    const std::filesystem::path& folder = empty_folder();
    write_parts(input, folder, kFiles);
    return Tokenizer::from_folder(folder);
}

void run(std::string_view input) {
    const std::string text(take_part(input));
    const Tokenizer tokenizer = load(input);
    const std::vector<Token> tokens = tokenizer.encode(text);
    require_sound(tokenizer, tokenizer.with_specials(tokens));
    require_sound(tokenizer, tokenizer.end_tokens());
    require_sound(tokenizer, tokenizer.between_texts());
    require(tokenizer.encode(MarkedText{text, {}}) == tokens, "text without marks is encoded as plain text");
    if (!text.empty()) require_sound(tokenizer, tokenizer.encode(MarkedText{text, {{text.size() / 2, text.size()}}}));
    for (Token token = 0; token < std::min(tokenizer.size(), 1024); ++token) tokenizer.bytes_of(token);
}

}  // namespace

const Target kTokenizer{"tokenizer", seeds, run};

}  // namespace quern::fuzz
