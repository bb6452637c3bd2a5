#include "convert/as_gguf.h"

#include <gmock/gmock.h>

#include "checkpoint/gguf.h"
#include "checkpoint/gguf_writer.h"
#include "convert/text_settings.h"
#include "engine/model_defaults.h"
#include "support/drafting.h"
#include "support/scratch_folder.h"
#include "support/tiny_encoders.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

Checkpoint written_and_read(const Checkpoint& gguf, const fs::path& path) {
    std::vector<GgufWriter::Declaration> declarations;
    for (const auto& [name, tensor] : gguf.tensors) declarations.push_back({name, tensor.type, tensor.shape});
    GgufWriter writer(path, gguf.settings, declarations);
    std::vector<std::byte> buffer;
    for (const auto& [name, tensor] : gguf.tensors) writer.write(tensor.read_rows(0, tensor.rows(), buffer));
    writer.publish();
    return Checkpoint::open(path);
}

class Converted : public testing::TestWithParam<std::string> {
protected:
    const fs::path folder = test::case_path(GetParam());
    const test::ScratchFolder scratch;
    const Checkpoint file = written_and_read(as_gguf(Checkpoint::open(folder)), scratch.path() / "model.gguf");
};

TEST_P(Converted, GivesTheFoldersLogits) {
    const auto logits = [&](const Checkpoint& checkpoint) {
        const Model model = Model::trace(checkpoint);
        return test::logits_of(model, test::engine_options(1, 512, TensorType::F32), test::case_prompt(model, folder));
    };
    EXPECT_LT(test::worst_relative_error(logits(file), logits(Checkpoint::open(folder))), 1e-5);
}

class ConvertedTwice : public Converted {};

/// The case's own file was written with the gguf package, as the published converters write theirs.
TEST_P(ConvertedTwice, HasTheTensorsOfTheUsualConverter) {
    const auto trimmed = [](Shape shape) {
        while (shape.size() > 1 && shape.front() == 1) shape.erase(shape.begin());
        return shape;
    };
    const Checkpoint usual = Checkpoint::open(folder / "model.gguf");
    const Model model = Model::trace(usual);
    for (const Binding& binding : model.transcript.bindings) {
        if (binding.is_alias || !usual.tensors.contains(binding.gguf_name)) continue;
        SCOPED_TRACE(binding.gguf_name);
        const Tensor& expected = usual.tensors.at(binding.gguf_name);
        const Tensor& found = file.tensors.at(binding.gguf_name);
        // Only some converters fill this table up to the vocabulary.
        if (binding.gguf_name != "per_layer_token_embd.weight")
            ASSERT_EQ(trimmed(found.shape), trimmed(expected.shape));
        const int64_t rows = std::min(found.rows(), expected.rows());
        std::vector<float> ours = found.decode_all();
        std::vector<float> theirs = expected.decode_all();
        for (std::vector<float>* values : {&ours, &theirs}) values->resize(rows * found.columns());
        EXPECT_LT(test::worst_relative_error({ours}, {theirs}), 1e-6);
    }
}

INSTANTIATE_TEST_SUITE_P(, Converted, testing::ValuesIn(test::cases_with("expected.gguf")),
                         [](const auto& info) { return info.param; });

INSTANTIATE_TEST_SUITE_P(, ConvertedTwice, testing::ValuesIn(test::cases_with("model.gguf")),
                         [](const auto& info) { return info.param; });

TEST(AsGguf, KeepsAPredictionLayerAsTheUsualConverterDoes) {
    for (const char* name : {"deepseek_v3", "glm4_moe", "qwen3_5", "qwen3_5_moe"}) {
        const fs::path folder = test::predictor_path(name);
        const test::ScratchFolder scratch;
        const Checkpoint file = written_and_read(as_gguf(Checkpoint::open(folder)), scratch.path() / "model.gguf");
        const auto guesses = [](const Checkpoint& checkpoint) {
            Engine engine(test::grafted(Model::trace(checkpoint)), test::engine_options(1, 8, TensorType::F32));
            return test::guesses_of(engine, std::vector{1, 5, 2, 9, 4}).first;
        };
        EXPECT_LT(test::worst_relative_error(guesses(file), guesses(Checkpoint::open(folder))), 1e-5) << name;
        EXPECT_THAT(own_keys(file.settings), testing::IsEmpty());
        if (!fs::exists(folder / "model.gguf")) continue;
        const Checkpoint usual = Checkpoint::open(folder / "model.gguf");
        for (const auto& [tensor, values] : usual.tensors) EXPECT_TRUE(file.tensors.contains(tensor)) << tensor;
        for (const std::string& key : {file.family() + ".block_count", file.family() + ".nextn_predict_layers"})
            EXPECT_EQ(file.settings.get<int>(key), usual.settings.get<int>(key)) << key;
    }
}

TEST(AsGguf, KeepsAnEncodersResultsAndItsPooling) {
    for (const std::string& name : test::encoders_with("config.json")) {
        const fs::path folder = test::encoder_path(name);
        const test::ScratchFolder scratch;
        const Checkpoint original = Checkpoint::open(folder);
        const Checkpoint file = written_and_read(as_gguf(original), scratch.path() / "model.gguf");
        const auto rows = [&](const Checkpoint& checkpoint) {
            return test::encode(Model::trace(checkpoint), test::engine_options(1, 512, TensorType::F32),
                                test::Text::of_case(folder));
        };
        EXPECT_LT(test::worst_relative_error(rows(file), rows(original)), 1e-5) << name;
        EXPECT_EQ(Model::trace(file).pooling, Model::trace(original).pooling) << name;
        if (!fs::exists(folder / "model.gguf")) continue;
        const Checkpoint usual = Checkpoint::open(folder / "model.gguf");
        for (const auto& [tensor, values] : usual.tensors)
            EXPECT_EQ(file.tensors.at(tensor).decode_all(), values.decode_all()) << name << ' ' << tensor;
    }
}

TEST(AsGguf, AddsOwnKeysOnlyForWhatGgufCannotHold) {
    const auto keys = [](const char* name) {
        return own_keys(as_gguf(Checkpoint::open(test::case_path(name))).settings);
    };
    for (const char* name :
         {"llama", "llama3", "llama_yarn", "mistral", "qwen2", "qwen3", "qwen3_moe", "gpt2", "smollm3", "seed_oss",
          "gemma3n", "rwkv6", "rwkv6qwen2", "rwkv7", "arwkv7", "smallthinker", "smallthinker_window"})
        EXPECT_THAT(keys(name), testing::IsEmpty()) << name;
    for (const char* name : {"arctic",
                             "bitnet",
                             "bitnet_2b",
                             "deepseek_v2",
                             "deepseek_v2_lite",
                             "deepseek_v3",
                             "ernie4_5_moe",
                             "falcon",
                             "falcon_grouped",
                             "gemma2",
                             "gemma3",
                             "gemma4_experts",
                             "gemma4_small",
                             "glm4_moe",
                             "glm_dsa",
                             "glm_dsa_shared",
                             "gpt_oss",
                             "llama4",
                             "mamba",
                             "minimax_m2",
                             "mistral4",
                             "mixtral",
                             "mpt",
                             "phi2",
                             "phi3",
                             "phi3_long",
                             "qwen2_moe",
                             "qwen3_5",
                             "qwen3_5_moe",
                             "qwen3_next",
                             "t5",
                             "t5_gated"})
        EXPECT_THAT(keys(name), testing::IsEmpty()) << name;
    EXPECT_THAT(keys("gpt2_options"), testing::Contains("quern.scale_attn_by_inverse_layer_idx"));
    EXPECT_THAT(keys("qwen3_moe_options"),
                testing::IsSupersetOf({"quern.decoder_sparse_step", "quern.mlp_only_layers", "quern.norm_topk_prob"}));
    EXPECT_THAT(keys("smallthinker_layouts"), testing::ElementsAre("quern.rope_layout", "quern.sliding_window_layout"));
}

TEST(AsGguf, CarriesTemplatesEndTokensAndSampling) {
    const test::ScratchFolder folder;
    fs::copy(test::case_path("qwen3"), folder.path());
    folder.write("tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
        "added_tokens": [{"id": 3, "content": "<stop>", "special": true}]})");
    folder.write("chat_template.jinja", "{{ 1 }}");
    folder.write("additional_chat_templates/tool_use.jinja", "{{ 2 }}");
    folder.write("generation_config.json",
                 R"({"do_sample": true, "temperature": 0.25, "repetition_penalty": 1.5, "eos_token_id": [3]})");
    auto [gguf, model] = as_traced_gguf(Checkpoint::open(folder.path()));
    EXPECT_THAT(add_text_settings(gguf, model), testing::IsEmpty());

    const Checkpoint file = written_and_read(gguf, folder.path() / "own.gguf");
    const Tokenizer tokenizer = load_tokenizer(file);
    EXPECT_EQ(tokenizer.size(), Model::trace(file).input_tokens);
    EXPECT_EQ(tokenizer.encode("abb<stop>"), (std::vector<Token>{2, 1, 3}));
    EXPECT_EQ(end_tokens(file, tokenizer), std::vector<Token>{3});
    EXPECT_EQ(file.settings.get<std::string>("tokenizer.chat_template"), "{{ 1 }}");
    EXPECT_EQ(file.settings.get<std::string>("tokenizer.chat_template.tool_use"), "{{ 2 }}");
    EXPECT_EQ(default_sampling(file).temperature, 0.25F);
    EXPECT_EQ(default_sampling(file).penalty_window, 512);  // the context
    EXPECT_EQ(default_sampling(file).top_k, 50);            // transformers' default
}

}  // namespace
}  // namespace quern
