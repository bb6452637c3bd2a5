#include "checkpoint/folder_quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "checkpoint/small_floats.h"
#include "checkpoint/ternary_weights.h"

namespace quern {

namespace {

/// What config.json says of the weights.
struct Scheme {
    bool is_quantized = false;
    std::vector<Tile> tiles;  ///< That FP8 scales may cover, besides a row or a matrix.
    bool is_ternary = false;
    bool scales_divide = false;
};

class SchemeReader {
public:
    explicit SchemeReader(const Metadata& config) : config_(config) {}

    Scheme read() {
        const auto method = config_.find<std::string>(full("quant_method"));
        if (!method) return {};
        if (method == "fp8") {
            require("fmt", {"'e4m3'"});
            require("expert_dtype", {"'fp8'"});
            add_tile("weight_block_size");
            if (scheme_.tiles.empty()) scheme_.tiles.push_back({128, 128});
        } else if (method == "compressed-tensors") {
            read_compressed_tensors();
        } else if (method == "bitnet") {
            require("linear_class", {"'bitlinear'", "'autobitlinear'"});
            require("use_rms_norm", {"false"});
            scheme_.is_ternary = true;
            scheme_.scales_divide = config_.find<std::string>(full("linear_class")) != "autobitlinear";
        } else if (method != "mxfp4") {
            refuse(quote(*method));
        }
        scheme_.is_quantized = true;
        return scheme_;
    }

private:
    static std::string full(std::string_view key) { return fmt::format("quantization_config.{}", key); }

    [[noreturn]] void refuse(const std::string& what) const {
        fail(
            "{}: weights quantized with {} are not supported; use the unquantized model, or an FP8, MXFP4 or GGUF copy",
            config_.origin(), what);
    }

    /// The key may be absent. The values are as `describe` gives them.
    void require(const std::string& key, const std::set<std::string>& allowed) const {
        if (!config_.has(full(key))) return;
        const std::string value = describe(config_.entries().at(full(key)));
        if (!allowed.contains(value)) refuse(fmt::format("{} = {}", quote(key), value));
    }

    void add_tile(const std::string& key) {
        const auto sizes = config_.find<std::vector<int64_t>>(full(key));
        if (!sizes) return;
        if (sizes->size() > 2 || sizes->empty() || std::ranges::min(*sizes) < 1)
            refuse(fmt::format("{} = [{}]", quote(key), fmt::join(*sizes, ", ")));
        scheme_.tiles.push_back({sizes->size() == 2 ? sizes->front() : 1, sizes->back()});
    }

    void read_compressed_tensors() {
        require("format", {"'float-quantized'", "'naive-quantized'", "'mxfp4-pack-quantized'", "'mixed-precision'"});
        require("sparsity_config.format", {"'dense'"});
        if (!config_.section(full("transform_config.")).entries().empty()) refuse("a transform_config");

        constexpr std::string_view kBits = "num_bits";
        const Metadata groups = config_.section(full("config_groups."));
        for (const auto& [key, value] : groups.entries()) {
            if (!key.ends_with(".weights.num_bits")) continue;
            const std::string weights = "config_groups." + key.substr(0, key.size() - kBits.size());
            require(weights + "type", {"'float'"});
            require(weights + "num_bits", {"8", "4"});
            require(weights + "symmetric", {"true"});
            require(weights + "actorder", {"false", "'weight'", "'static'"});
            if (groups.get<int>(key) == 4) require(weights + "group_size", {"32"});
            add_tile(weights + "block_structure");
            if (config_.find<std::string>(full(weights + "strategy")) == "group") add_tile(weights + "group_size");
        }
    }

    const Metadata& config_;
    Scheme scheme_;
};

/// What is added to a matrix's name, for the tensors of its codes and its scales.
struct Naming {
    std::string_view codes;
    std::string_view scales;
};

constexpr Naming kMxfp4Namings[] = {{"_blocks", "_scales"}, {"_packed", "_scale"}};
constexpr Naming kFp8Namings[] = {{"", "_scale_inv"}, {"", "_scale"}};

/// These are for engines that round activations, keys and values to small floats.
bool is_for_activations(std::string_view name) {
    constexpr std::string_view kEndings[] = {".input_scale",     ".input_global_scale",
                                             "activation_scale", ".output_scale",
                                             ".prob_scale",      ".q_scale",
                                             ".k_scale",         ".v_scale",
                                             ".kv_scale"};
    return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

void unpack_ternary(TensorMap& tensors, bool scales_divide, const std::string& origin) {
    for (auto& [name, tensor] : tensors) {
        if (tensor.type_name != "U8") continue;
        const auto scales = tensors.extract(name + "_scale");
        if (!scales || !scales.mapped().is_runnable() || scales.mapped().elements() != 1)
            fail("{} lacks the scale of tensor {}; fetch the model again", origin, quote(name));
        const float scale = scales.mapped().decode_all().front();
        tensor = from_packed_ternary(tensor, scales_divide ? 1 / scale : scale, origin);
    }
}

}  // namespace

void require_known_quantization(const Metadata& config) { SchemeReader(config).read(); }

void join_scales(TensorMap& tensors, const Metadata& config, const std::string& origin) {
    const Scheme scheme = SchemeReader(config).read();
    if (!scheme.is_quantized) return;
    if (scheme.is_ternary) return unpack_ternary(tensors, scheme.scales_divide, origin);
    std::erase_if(tensors, [](const auto& entry) { return is_for_activations(entry.first); });

    std::vector<Tensor> all_codes;
    for (const auto& [name, tensor] : tensors) {
        const auto names_it = [&name = name](const Naming& naming) { return name.ends_with(naming.codes); };
        const bool is_mxfp4 = tensor.type_name == "U8" && std::ranges::any_of(kMxfp4Namings, names_it);
        if (is_mxfp4 || tensor.type_name == kFp8Dtype) all_codes.push_back(tensor);
    }
    for (const Tensor& codes : all_codes) {
        const bool is_fp8 = codes.type_name == kFp8Dtype;
        std::string stem;
        TensorMap::node_type scales;
        for (const Naming& naming : is_fp8 ? kFp8Namings : kMxfp4Namings) {
            if (scales || !codes.name.ends_with(naming.codes)) continue;
            stem = codes.name.substr(0, codes.name.size() - naming.codes.size());
            scales = tensors.extract(stem + std::string(naming.scales));
        }
        if (!scales) fail("{} lacks the scales of tensor {}; fetch the model again", origin, quote(codes.name));
        Tensor joined = is_fp8 ? from_fp8(codes, scales.mapped(), scheme.tiles, origin)
                               : from_mxfp4(codes, scales.mapped(), origin);
        joined.name = stem;
        tensors.erase(codes.name);
        insert_unique(tensors, std::move(joined), origin);
    }
}

}  // namespace quern
