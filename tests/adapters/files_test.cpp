// What the readers of adapters refuse.
#include <nlohmann/json.hpp>

#include "adapters/control_vector.h"
#include "adapters/lora.h"
#include "base/files.h"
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
    for (const char* patch :
         {R"({"use_dora": true})", R"({"peft_type": "IA3"})", R"({"init_lora_weights": "pissa_niter_4"})",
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
    EXPECT_ERROR(read_lora(renamed("lora_B.weight", "lora_B.biases"), model), "not half of a low-rank pair");
    EXPECT_ERROR(read_lora(renamed("down_proj", "gate_proj"), model), "lacks the other half");
    const fs::path infinite = folder.write("adapter_model.safetensors", whole.substr(0, whole.size() - 2) + "\xFF\x7F");
    EXPECT_ERROR(read_lora(infinite, model), "NaN or infinity");
    EXPECT_ERROR(read_lora("tests/data/models/llama/model.gguf", model), "is not a LoRA adapter");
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
