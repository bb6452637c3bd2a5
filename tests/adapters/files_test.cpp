// What the readers of adapters refuse.
#include <nlohmann/json.hpp>

#include "adapters/control_vector.h"
#include "adapters/lora.h"
#include "base/files.h"
#include "checkpoint/made_rows.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

Model model_of(const std::string& name) { return Model::trace(Checkpoint::open("tests/data/models/" + name)); }
fs::path adapter_path(const std::string& name) { return "tests/data/adapters/" + name; }

TEST(LoraFiles, OneForAnotherModelIsRefusedByItsTensor) {
    for (const char* base : {"llama3", "llama3/model.gguf"}) {
        EXPECT_ERROR(read_lora(adapter_path("peft_llama/lora1"), model_of(base)),
                     "layers.0.self_attn.k_proj.lora_A.weight' and its other half have shapes [5, 40] and [24, 5]");
        EXPECT_ERROR(read_lora(adapter_path("gguf_llama/lora0"), model_of(base)), "'blk.0.attn_k.weight.lora_a'");
    }
    EXPECT_ERROR(read_lora(adapter_path("peft_gpt2/lora0"), model_of("llama")),
                 "c_attn.lora_A.weight' has no counterpart");
    EXPECT_ERROR(read_lora(adapter_path("gguf_rwkv7/lora0"), model_of("llama")),
                 "channel_mix_key.weight.lora_a' has no counterpart");
}

TEST(LoraFiles, VariantsAreRefusedByName) {
    const Model model = model_of("llama");
    const fs::path source = adapter_path("peft_llama/lora1");
    for (const char* patch : {R"({"use_dora": true})", R"({"peft_type": "IA3"})", R"({"init_lora_weights": "astra"})",
                              R"({"alpha_pattern": [1]})", R"({"init_lora_weights": "pissa_niter_4"})",
                              R"({"alora_invocation_tokens": [1]})", R"({"layer_replication": [[0, 1]]})"}) {
        const test::ScratchFolder folder;
        fs::copy(source / "adapter_model.safetensors", folder.path());
        Json config = read_json_object(source / "adapter_config.json");
        config.merge_patch(Json::parse(patch));
        folder.write("adapter_config.json", config.dump());
        EXPECT_ERROR(read_lora(folder.path(), model), "sets " + Json::parse(patch).begin().key());
    }
}

TEST(LoraFiles, DamagedOrWrongFilesAreRefused) {
    const Model model = model_of("llama");
    const fs::path source = adapter_path("peft_llama/lora1");
    const test::ScratchFolder folder;
    EXPECT_ERROR(read_lora(folder.path(), model), "adapter_config.json is missing");
    fs::copy(source / "adapter_config.json", folder.path());
    folder.write("adapter_model.bin", "");
    EXPECT_ERROR(read_lora(folder.path(), model), "pickled");

    const std::string whole = read_file(source / "adapter_model.safetensors");
    const auto renamed = [&](std::string_view from, std::string_view to) {
        return folder.write("adapter_model.safetensors", std::string(whole).replace(whole.find(from), to.size(), to));
    };

    EXPECT_ERROR(read_lora(renamed("down_proj", "gate_proj"), model), "lacks the other half");
    const fs::path infinite = folder.write("adapter_model.safetensors", whole.substr(0, whole.size() - 2) + "\xFF\x7F");
    EXPECT_ERROR(read_lora(infinite, model), "NaN or infinity");
    EXPECT_ERROR(read_lora("tests/data/models/llama/model.gguf", model), "is not a LoRA adapter");
}

TEST(LoraFiles, AWholeTensorMustBeTheModelsOwn) {
    const Model model = model_of("llama/model.gguf");
    LoraFile file = read_lora_file(adapter_path("peft_llama/lora0"));
    Tensor& copy = file.copies.at("model.embed_tokens.weight");
    std::vector<float> values = copy.decode_all();
    std::fill_n(values.end() - 40, 40, 0.25F);
    const std::string name = copy.name;
    copy = Tensor::of_floats(copy.shape, values);
    copy.name = name;
    EXPECT_ERROR(fit_lora(file, model), "holds all of 'base_model.model.model.embed_tokens.base_layer.weight'");
}

TEST(LoraFiles, PartsThatAreNotComputedArePassedOver) {
    const Model text_alone = model_of("mllama/model-split.gguf");
    EXPECT_LT(read_lora(adapter_path("peft_mllama/lora0"), text_alone).updates.size(),
              read_lora(adapter_path("peft_mllama/lora0"), model_of("mllama")).updates.size());

    LoraFile file = read_lora_file(adapter_path("peft_gemma3n/lora0"));
    const LoraFile::Pair convolution{zeros({2, 3, 3, 3}), zeros({4, 2, 1, 1})};
    file.pairs["model.vision_tower.stem.weight"] = convolution;
    EXPECT_FALSE(fit_lora(file, model_of("gemma3n")).updates.empty());
    file.pairs = {{"model.vision_model.patch_embedding.weight", convolution}};
    EXPECT_ERROR(fit_lora(file, model_of("mllama")), "adapts a convolution");
}

TEST(ControlVectorFiles, OneThatDoesNotFitIsRefused) {
    const Model model = model_of("llama");
    EXPECT_ERROR(read_control_vector(adapter_path("control_rwkv6/control.gguf"), model),
                 "tensor 'direction.1' has shape [24]");
    EXPECT_ERROR(read_control_vector(adapter_path("gguf_llama/lora0"), model), "name a control vector's file");
    EXPECT_ERROR(read_control_vector(adapter_path("control_llama/control.gguf"), model, {5, 9}), "no direction");
}

}  // namespace
}  // namespace quern
