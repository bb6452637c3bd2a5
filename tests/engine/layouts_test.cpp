// Other ways in which published files lay out the same weights. Each is made from a case, and held to its reference.
#include "checkpoint/made_rows.h"
#include "support/tiny_encoders.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

void expect_reference_results(const Checkpoint& checkpoint, const fs::path& folder) {
    const Model model = Model::trace(checkpoint);
    const EngineOptions options = test::engine_options(2, 512, TensorType::F32);
    const test::Table found = model.vocabulary() == 0
                                  ? test::encode(model, options, test::Text::of_case(folder))
                                  : test::logits_of(model, options, test::case_prompt(model, folder));
    const test::Table expected = test::table_of(read_gguf(folder / "expected.gguf").tensors.at("logits"));
    EXPECT_LT(test::worst_relative_error(found, expected), 1e-4) << folder;
}

void put(Checkpoint& checkpoint, const std::string& name, Tensor tensor) {
    tensor.name = name;
    checkpoint.tensors[name] = std::move(tensor);
}

Tensor take(Checkpoint& checkpoint, const std::string& name) {
    Tensor tensor = checkpoint.tensors.at(name);
    checkpoint.tensors.erase(name);
    return tensor;
}

/// As the converter's --fuse-qkv does, in the layers that have all three. Returns how many tensors it made.
int join_projections(Checkpoint& gguf) {
    int joined = 0;
    for (int layer = 0; layer < 10; ++layer) {
        for (const char* leaf : {"weight", "bias"}) {
            const auto name = [&](const char* part) { return fmt::format("blk.{}.attn_{}.{}", layer, part, leaf); };
            if (!gguf.tensors.contains(name("v"))) continue;
            Shape shape = gguf.tensors.at(name("q")).shape;
            shape.front() = 0;
            std::vector<float> values;
            for (const char* part : {"q", "k", "v"}) {
                const Tensor tensor = take(gguf, name(part));
                shape.front() += tensor.shape.front();
                std::ranges::copy(tensor.decode_all(), std::back_inserter(values));
            }
            put(gguf, name("qkv"), Tensor::of_floats(shape, values));
            ++joined;
        }
    }
    return joined;
}

TEST(Layouts, QueriesKeysAndValuesInOneMatrix) {
    std::vector<fs::path> folders{test::encoder_path("bert")};
    for (const char* name : {"llama", "qwen2", "qwen3", "qwen3_5", "gemma3", "gemma3n", "gemma4_experts",
                             "gemma4_small", "glm4_moe", "gpt_oss", "llama4", "minimax_m2", "phi2"})
        folders.push_back(test::case_path(name));
    for (const fs::path& folder : folders) {
        Checkpoint gguf = Checkpoint::open(folder / "model.gguf");
        ASSERT_GT(join_projections(gguf), 0) << folder;
        expect_reference_results(gguf, folder);
    }
}

/// The first files hold the folder's matrix as it is.
TEST(Layouts, Qwen3NextWithItsInputsPacked) {
    const fs::path folder = test::case_path("qwen3_next");
    const Checkpoint original = Checkpoint::open(folder);
    Checkpoint gguf = Checkpoint::open(folder / "model.gguf");
    for (const int layer : {0, 2}) {
        for (const char* part : {"qkv", "gate"}) take(gguf, fmt::format("blk.{}.attn_{}.weight", layer, part));
        put(gguf, fmt::format("blk.{}.ssm_in.weight", layer),
            original.tensors.at(fmt::format("model.layers.{}.linear_attn.in_proj_qkvz.weight", layer)));
    }
    expect_reference_results(gguf, folder);
}

TEST(Layouts, TowersAndPredictionLayersArePassedOver) {
    const std::pair<const char*, std::vector<std::string>> cases[] = {
        {"qwen3_5", {"model.visual.blocks.0.attn.qkv.weight", "mtp.fc.weight"}},
        {"qwen3_next", {"mtp.layers.0.input_layernorm.weight"}},
        {"ernie4_5_moe", {"model.mtp_block.0.mlp.up_proj.weight", "model.mtp_linear_proj.0.weight"}},
        {"gemma4_small",
         {"model.audio_tower.output_proj.weight", "model.embed_audio.embedding_projection.weight",
          "model.embed_vision.embedding_projection.weight"}}};
    for (const auto& [name, extras] : cases) {
        Checkpoint folder = Checkpoint::open(test::case_path(name));
        for (const std::string& extra : extras) put(folder, extra, zeros({3, 5}));
        expect_reference_results(folder, test::case_path(name));
    }
}

/// llama.cpp's converter gives a Qwen3 reranker the head's rows for two words, and the score is the first's share.
TEST(Layouts, ADecoderThatRanksByYesOrNo) {
    const fs::path folder = test::case_path("mixtral");
    Checkpoint gguf = Checkpoint::open(folder / "model.gguf");
    put(gguf, "cls.output.weight", some_rows(gguf.tensors.at("output.weight"), 4, 2));
    gguf.settings.set("llama.pooling_type", int64_t{4});
    gguf.settings.set("llama.classifier.output_labels", std::vector<std::string>{"yes", "no"});
    const Model model = Model::trace(gguf);
    test::Table expected;
    for (const std::vector<float>& logits : test::table_of(read_gguf(folder / "expected.gguf").tensors.at("logits")))
        expected.push_back({std::exp(logits[4]) / (std::exp(logits[4]) + std::exp(logits[5]))});
    const test::Table found =
        test::logits_of(model, test::engine_options(2, 512, TensorType::F32), test::case_prompt(model, folder));
    EXPECT_LT(test::worst_relative_error(found, expected), 1e-4);
}

}  // namespace
}  // namespace quern
