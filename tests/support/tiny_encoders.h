// The cases in tests/data/encoders, and ways to run them.
#pragma once

#include "support/tiny_models.h"

namespace quern::test {

inline std::filesystem::path encoder_path(const std::string& name) { return "tests/data/encoders/" + name; }

inline std::vector<std::string> encoders_with(std::string_view file) { return cases_with(file, encoder_path("")); }

/// A text, or a pair of them.
struct Text {
    static Text of_case(const std::filesystem::path& folder) {
        const Metadata expected = read_gguf_metadata(folder / "expected.gguf");
        const auto ids = expected.get<std::vector<int64_t>>("ids");
        return {{ids.begin(), ids.end()}, expected.find<int>("second_text").value_or(0)};
    }

    Text first(int count) const { return {{tokens.begin(), tokens.begin() + count}, second_text}; }

    std::vector<Token> tokens;
    int second_text = 0;
};

/// For each text, its tokens' features or its one score. The texts share their steps where there is room.
inline std::vector<Table> encode_together(Engine& engine, const std::vector<Text>& texts) {
    const auto wanted = engine.pooling().kind == Pooling::Kind::Rank ? Engine::Logits::First : Engine::Logits::All;
    std::vector<Sequence> sequences;
    std::vector<Engine::Input> inputs;
    sequences.reserve(texts.size());  // the inputs point into it
    for (const Text& text : texts) {
        inputs.push_back({&sequences.emplace_back(engine.new_sequence()), text.tokens, wanted});
        inputs.back().second_text = text.second_text;
    }
    std::vector<Table> tables(texts.size());
    engine.run(inputs, [&](size_t input, int, std::span<const float> row) {
        tables[input].emplace_back(row.begin(), row.end());
    });
    return tables;
}

inline Table encode(const Model& model, const EngineOptions& options, const Text& text,
                    const Engine::MakeBackend& make_backend = {}) {
    Engine engine(model, options, make_backend);
    return encode_together(engine, {text}).front();
}

}  // namespace quern::test
