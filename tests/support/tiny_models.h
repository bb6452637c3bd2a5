// The cases in tests/data/models, which conformance/tiny_models writes, and ways to run them.
#pragma once

#include <algorithm>
#include <filesystem>

#include "checkpoint/gguf.h"
#include "engine/engine.h"
#include "image/decode.h"
#include "support/compare.h"

namespace quern::test {

inline std::filesystem::path case_path(const std::string& name) { return "tests/data/models/" + name; }

/// The cases that have a file of this name.
inline std::vector<std::string> cases_with(std::string_view file, const std::filesystem::path& among = case_path("")) {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(among)) {
        if (std::filesystem::exists(entry.path() / file)) names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
}

/// The case's folder, and then its GGUF files.
inline std::vector<std::filesystem::path> checkpoints_of(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> checkpoints{folder};
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
        if (entry.path().filename().string().starts_with("model") && entry.path().extension() == ".gguf")
            checkpoints.push_back(entry.path());
    }
    std::ranges::sort(checkpoints);
    return checkpoints;
}

/// A model-NAME.gguf comes with its mmproj-NAME.gguf, if there is one.
inline Model trace_case(const std::filesystem::path& path) {
    Checkpoint checkpoint = Checkpoint::open(path);
    if (const std::string file = path.filename(); file.starts_with("model-")) {
        const std::filesystem::path projector = path.parent_path() / ("mmproj" + file.substr(file.find('-')));
        if (std::filesystem::exists(projector)) checkpoint.add_projector(projector);
    }
    return Model::trace(checkpoint);
}

inline SharedPatches case_image(const Model& model, const std::filesystem::path& folder, size_t index) {
    const Image image = read_image(folder / ("image" + std::to_string(index) + ".png"));
    return std::make_shared<const Patches>(model.senses.require_vision().prepare(image));
}

/// Tokens, and an image for each image token.
struct Prompt {
    std::vector<Token> tokens;
    std::vector<SharedPatches> images{};

    int size() const { return static_cast<int>(tokens.size()); }

    /// Up to `most` tokens from where the sequence has got to.
    Engine::Input next(const Engine& engine, Sequence& sequence, int most, Engine::Logits wanted) const {
        const auto part = std::span(tokens).subspan(sequence.length(), std::min(most, size() - sequence.length()));
        return {&sequence, part, wanted,
                std::span(images).subspan(sequence.images().size(), engine.count_images(part))};
    }
};

/// The first of the tokens that a case has logits for, with their images, or the text that an encoder reads.
inline Prompt case_prompt(const Model& model, const std::filesystem::path& folder, size_t most_tokens = 270) {
    Prompt prompt;
    const Metadata expected = read_gguf_metadata(folder / "expected.gguf");
    for (const int64_t id : expected.get<std::vector<int64_t>>("ids")) {
        if (prompt.tokens.size() == most_tokens) break;
        prompt.tokens.push_back(static_cast<Token>(id));
        if (model.senses.vision && id == model.senses.vision->token)
            prompt.images.push_back(case_image(model, folder, prompt.images.size()));
    }
    if (model.senses.source) {
        const auto source = expected.get<std::vector<int64_t>>("source");
        prompt.tokens.front() = *model.senses.source;
        prompt.images = {std::make_shared<const Patches>(Patches::of_text({source.begin(), source.end()}))};
    }
    return prompt;
}

/// Carries the sequence on to position `end` of the prompt.
inline Table logits_up_to(Engine& engine, Sequence& sequence, const Prompt& prompt, int end,
                          Engine::Logits wanted = Engine::Logits::All) {
    Table table;
    engine.run({prompt.next(engine, sequence, end - sequence.length(), wanted)},
               [&](size_t, int, std::span<const float> row) { table.emplace_back(row.begin(), row.end()); });
    return table;
}

/// The same images among other text: every token that is not an image's is changed.
inline Prompt reworded(const Engine& engine, Prompt prompt) {
    for (Token& token : prompt.tokens) {
        if (engine.count_images({&token, 1}) == 0) token = (token + 1) % engine.vocabulary();
    }
    return prompt;
}

/// The sequence's logits when it shares its steps and interleaves its pages with two others.
inline Table logits_in_company(Engine& engine, const Prompt& prompt) {
    using enum Engine::Logits;
    const Prompt other = reworded(engine, prompt);
    Sequence before = engine.new_sequence();
    Sequence own = engine.new_sequence();
    Sequence after = engine.new_sequence();
    Table table;
    for (size_t round = 0; own.length() < prompt.size(); ++round) {
        engine.run({other.next(engine, before, 1, Last), prompt.next(engine, own, round % 3 == 0 ? 1 : 19, All),
                    other.next(engine, after, 7, round % 2 == 0 ? None : All)},
                   [&](size_t input, int, std::span<const float> row) {
                       if (input == 1) table.emplace_back(row.begin(), row.end());
                   });
    }
    return table;
}

inline Table logits_of(const Model& model, const EngineOptions& options, const Prompt& prompt,
                       const Engine::MakeBackend& make_backend = {}) {
    Engine engine(model, options, make_backend);
    Sequence sequence = engine.new_sequence();
    return logits_up_to(engine, sequence, prompt, prompt.size());
}

inline EngineOptions engine_options(int threads, int batch, TensorType kv_type,
                                    const std::string& instruction_set = "") {
    EngineOptions result;
    result.threads = threads;
    result.batch = batch;
    result.sequences = 3;
    result.kv_type = kv_type;
    result.instruction_set = instruction_set;
    return result;
}

inline Table table_of(const Tensor& matrix) {
    Table table(matrix.shape[0], std::vector<float>(matrix.shape[1]));
    for (size_t row = 0; row < table.size(); ++row) matrix.decode_row(static_cast<int64_t>(row), table[row]);
    return table;
}

}  // namespace quern::test
