// The files under tests/data/tokenizers, which conformance/make_tokenizer_fixtures.py writes.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "checkpoint/metadata.h"
#include "tokenizer/text_stream.h"

namespace quern::test {

using Tokens = std::vector<Token>;

inline std::filesystem::path fixture_path(const std::string& name) { return "tests/data/tokenizers/" + name; }

inline Json read_fixture(const std::string& name) { return parse_json(read_file(fixture_path(name)), name); }

inline Tokenizer folder_tokenizer(const std::string& style) { return Tokenizer::from_folder(fixture_path(style)); }

inline Metadata gguf_of(const std::string& style) {
    return Metadata::from_json(read_fixture(style + "/gguf.json").at(0), "model.gguf");
}

inline std::string decode_all(const Tokenizer& tokenizer, const Tokens& tokens,
                              TextStream::Start start = TextStream::Start::Text) {
    TextStream stream(tokenizer, start);
    std::string text;
    for (const Token token : tokens) text += stream.push(token);
    return text + stream.finish();
}

}  // namespace quern::test
