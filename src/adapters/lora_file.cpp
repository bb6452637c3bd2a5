#include "adapters/lora_file.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/gguf.h"
#include "checkpoint/made_rows.h"
#include "checkpoint/safetensors.h"
#include "tokenizer/pattern.h"

namespace quern {

namespace {

namespace fs = std::filesystem;

bool take_suffix(std::string& name, std::string_view suffix) {
    if (!name.ends_with(suffix)) return false;
    name.resize(name.size() - suffix.size());
    return true;
}

/// Returns the rank. Whether the shapes fit is for the model to say, since it may not need the pair.
int64_t require_both_halves(const LoraFile& file, const LoraFile::Pair& pair) {
    if (!pair.down || !pair.up)
        fail("{} lacks the other half of {}; fetch the adapter again", file.origin,
             quote((pair.down ? *pair.down : *pair.up).name));
    return std::max<int64_t>(pair.up->columns(), 1);
}

LoraFile read_gguf_lora(const fs::path& path) {
    const GgufFile gguf = read_gguf(path);
    const Metadata& settings = gguf.metadata;
    if (settings.find<std::string>("general.type") != "adapter" || settings.find<std::string>("adapter.type") != "lora")
        fail("{} is not a LoRA adapter; name an adapter's GGUF file or its PEFT folder", path.string());
    if (constexpr const char* kActivated = "adapter.alora.invocation_tokens"; settings.has(kActivated))
        fail("{} sets {}, which is not supported; use a plain LoRA adapter", path.string(), kActivated);

    LoraFile file{path.string(), Checkpoint::Format::Gguf, settings.get<std::string>("general.architecture"), {}};
    for (const auto& [name, tensor] : gguf.tensors) {
        require_runnable(tensor, file.origin);
        std::string target = name;
        const bool is_down = take_suffix(target, ".lora_a");
        if (!is_down && !take_suffix(target, ".lora_b")) {
            file.copies[name] = tensor;
            continue;
        }
        LoraFile::Pair& pair = file.pairs[target];
        (is_down ? pair.down : pair.up) = tensor;
        pair.is_lookup = target.ends_with("token_embd.weight");
    }
    const double alpha = settings.find<double>("adapter.lora.alpha").value_or(0);
    for (auto& [target, pair] : file.pairs) {
        const auto rank = static_cast<double>(require_both_halves(file, pair));
        pair.scale = alpha != 0 ? static_cast<float>(alpha / rank) : 1;
    }
    return file;
}

/// adapter_config.json
class PeftConfig {
public:
    explicit PeftConfig(const fs::path& path)
        : json_(read_json_object(path)), values_(Metadata::from_json(json_, path.string())) {
        if (values_.get<std::string>("peft_type") != "LORA") refuse("peft_type");
        for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "layer_replication", "target_parameters",
                                "alora_invocation_tokens", "arrow_config"}) {
            if (json_.contains(key) && !json_[key].empty() && json_[key] != false) refuse(key);
        }
        // The other ways to start training also change the model's own weights, which the adapter does not hold.
        constexpr std::string_view kHarmless[] = {"gaussian", "orthogonal", "eva", "mica", "nora"};
        if (constexpr const char* kStart = "init_lora_weights"; json_.contains(kStart) && json_[kStart].is_string()) {
            if (std::ranges::count(kHarmless, values_.get<std::string>(kStart)) == 0) refuse(kStart);
        }
        const Json alphas = json_.value("alpha_pattern", Json());
        if (!alphas.is_null() && !alphas.is_object()) refuse("alpha_pattern");
        for (const auto& [source, value] : alphas.items())
            alphas_.emplace_back(end_of_name(source), values_.get<double>("alpha_pattern." + source));
    }

    float scale(const std::string& module, int64_t rank) const {
        const bool is_stabilised = values_.find<bool>("use_rslora").value_or(false);
        return static_cast<float>(alpha(module) / (is_stabilised ? std::sqrt(rank) : static_cast<double>(rank)));
    }

private:
    tokenizer::Pattern end_of_name(const std::string& source) const {
        try {
            return tokenizer::Pattern::regex(fmt::format(R"(^(?:.*\.)?(?:{})$)", source));
        } catch (const Error&) {
            fail("{}: alpha_pattern has {}, which is not a regular expression that quern reads; correct the file",
                 values_.origin(), quote(source));
        }
    }

    double alpha(const std::string& module) const {
        for (const auto& [pattern, alpha] : alphas_) {
            if (!tokenizer::Matcher(pattern).find_all(module).empty()) return alpha;
        }
        constexpr double kUsualAlpha = 8;
        return values_.find<double>("lora_alpha").value_or(kUsualAlpha);
    }

    [[noreturn]] void refuse(const char* key) const {
        fail("{} sets {} to {}, which is not supported; merge the adapter into its model", values_.origin(), key,
             quote(json_[key].is_string() ? json_[key].get<std::string>() : json_[key].dump()));
    }

    Json json_;
    Metadata values_;
    std::vector<std::pair<tokenizer::Pattern, double>> alphas_;  // the first that fits a module wins
};

TensorMap read_peft_tensors(const fs::path& folder, const fs::path& file) {
    if (!fs::exists(file) && fs::exists(folder / "adapter_model.bin")) {
        fail(
            "{} has only pickled weights (adapter_model.bin), which can run code and are never loaded; save the "
            "adapter as safetensors",
            folder.string());
    }
    return read_safetensors_file(file);
}

LoraFile read_peft(const fs::path& folder, const fs::path& weights) {
    const fs::path config_path = folder / "adapter_config.json";
    if (!fs::exists(config_path))
        fail("{} is missing; name a PEFT adapter's folder or a GGUF adapter", config_path.string());
    const PeftConfig config(config_path);
    LoraFile file{weights.string(), Checkpoint::Format::Safetensors, {}, {}};
    for (const auto& [name, tensor] : read_peft_tensors(folder, weights)) {
        constexpr std::string_view kWrapper = "base_model.model.";
        std::string module = name.substr(name.starts_with(kWrapper) ? kWrapper.size() : 0);
        // A raw state dict still has the adapter's own name.
        for (const std::string_view level : {".base_layer", ".default"}) {
            if (const size_t at = module.rfind(level); at != std::string::npos) module.erase(at, level.size());
        }
        require_runnable(tensor, file.origin);
        const bool is_lookup = module.find(".lora_embedding_") != std::string::npos;
        const bool is_down = take_suffix(module, is_lookup ? ".lora_embedding_A" : ".lora_A.weight");
        if (!is_down && !take_suffix(module, is_lookup ? ".lora_embedding_B" : ".lora_B.weight")) {
            file.copies[module] = tensor;
            continue;
        }
        LoraFile::Pair& pair = file.pairs[module + ".weight"];
        (is_down ? pair.down : pair.up) =
            is_down && is_lookup && tensor.shape.size() == 2 ? transposed(tensor) : tensor;
        pair.is_lookup = is_lookup;
    }
    for (auto& [target, pair] : file.pairs)
        pair.scale = config.scale(target.substr(0, target.rfind('.')), require_both_halves(file, pair));
    return file;
}

}  // namespace

LoraFile read_lora_file(const fs::path& path) {
    if (fs::is_directory(path)) return read_peft(path, path / "adapter_model.safetensors");
    return path.extension() == ".safetensors" ? read_peft(path.parent_path(), path) : read_gguf_lora(path);
}

}  // namespace quern
