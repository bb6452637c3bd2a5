#include "layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "layers/keys.h"

namespace quern {

namespace {

constexpr const char* kType = "rope.scaling.type";
constexpr const char* kCorrection = "rope.scaling.attn_factor";

/// A Name that owns its spellings.
struct Key {
    operator Name() const { return {gguf, hf}; }

    std::string gguf;
    std::string hf;
};

/// The settings for one kind of layer. transformers 5 moved rope_theta and the contents of rope_scaling into
/// rope_parameters. The older keys, and GGUF's, do not scale the sliding layers.
struct Settings : Config {
    Settings(const Config& config, const Rope::Options& chosen) : Config(config), options(chosen) {}

    Key scaling(std::string_view gguf, std::string_view hf) const {
        if (is_for_sliding()) return {"", fmt::format("rope_parameters.sliding_attention.{}", hf)};
        return {std::string(gguf), fmt::format("rope_scaling.{0}|rope_parameters.{1}{0}", hf,
                                               options.layers == Rope::Layers::Global ? "full_attention." : "")};
    }
    Key base() const {
        const std::string nested = scaling("", "rope_theta").hf;
        if (is_for_sliding())
            return {"rope.freq_base_swa|rope.freq_base_local|rope.local.freq_base", nested + "|rope_local_base_freq"};
        return {"rope.freq_base|rope.global.freq_base", nested + "|rope_theta"};
    }
    Key type() const {
        const Key key = scaling(kType, "rope_type");
        return {key.gguf, key.hf + "|" + scaling("", "type").hf};
    }
    Key original_context() const {
        const Key key = scaling("rope.scaling.original_context_length", "original_max_position_embeddings");
        return {key.gguf, key.hf + "|original_max_position_embeddings"};
    }

    Key share() const { return {"", scaling("", "partial_rotary_factor").hf + "|partial_rotary_factor"}; }
    Name dimensions() const {
        if (is_for_sliding()) return {"rope.dimension_count_swa", ""};
        return {"rope.dimension_count", options.default_share ? "rotary_dim" : ""};
    }

    bool is_for_sliding() const { return options.layers == Rope::Layers::Sliding; }
    bool covers_all_layers() const { return options.layers == Rope::Layers::All; }
    /// GGUF's scaling keys do not describe the sliding layers, whose settings keep the folder's form.
    bool is_restated() const { return is_gguf() && !is_for_sliding(); }
    void restate(std::string_view key, const Metadata::Value& value) const {
        if (!is_for_sliding()) in_gguf(key, value);
    }

    Rope::Options options;
};

/// Radians per position for each pair of features, and the length of the rotated unit vector.
struct Spectrum {
    double base = 0;
    std::vector<double> frequencies;
    double magnitude = 1;
};

int rotated_dimensions(const Settings& config, int head_size) {
    const Name key = config.dimensions();
    double share = 1;
    if (config.options.default_share) {
        share = std::min(config.positive(config.share(), config.options.default_share), 2.0);
    } else if (config.is_folder() && !config.options.is_for_latent &&
               config.find<std::string>(config.type()) != "proportional" && config.get(config.share(), 1.0) != 1) {
        // transformers does not apply the key to such a family, so what a config means by it is unclear.
        config.refuse(config.share(), "is not 1, which this family does not support; use another model");
    }
    const int dimensions = config.get(key, static_cast<int>(share * head_size));
    if (dimensions < 2 || dimensions > head_size || dimensions % 2 != 0) {
        config.refuse(config.has(key) ? key : keys::kHeadSize,
                      fmt::format("rotates {} of a head's {} features, not a positive even number of them; correct the "
                                  "file or fetch it again",
                                  dimensions, head_size));
    }
    config.in_gguf(key.gguf, dimensions);
    return dimensions;
}

/// GGUF writes 0 for no scaling.
double scaling_factor(const Settings& config) {
    const Key key = config.scaling("rope.scaling.factor|rope.scale_linear", "factor");
    if (config.is_gguf() && config.get(key, 0.0) == 0) return config.options.default_factor;
    return config.positive(key);
}

int original_context(const Settings& config) {
    return config.size(config.original_context(), config.size(keys::kContext));
}

/// Slows a frequency by `factor` when `amount` is 1 or more, not at all when it is 0 or less, and blends in between.
double slow_down(double frequency, double factor, double amount) {
    return std::lerp(frequency, frequency / factor, std::clamp(amount, 0.0, 1.0));
}

/// Slows the pairs that turn only a few times within the original context.
void scale_as_llama3(const Settings& config, Spectrum& spectrum) {
    const double factor = scaling_factor(config);
    const double few_turns = config.positive(config.scaling("", "low_freq_factor"));
    const double many_turns = config.positive(config.scaling("", "high_freq_factor"));
    const double context = original_context(config);
    for (double& frequency : spectrum.frequencies) {
        const double turns = context * frequency / (2 * std::numbers::pi);
        frequency = slow_down(frequency, factor, (many_turns - turns) / (many_turns - few_turns));
    }
}

/// What YaRN lengthens vectors by, at some `weight`.
double yarn_magnitude(double factor, double weight = 1) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); }

/// The weight at which YaRN is meant to lengthen every feature, turned or not. GGUF has a tenth of it.
double weight_on_all(const Settings& config) {
    constexpr Name kTenth{"rope.scaling.yarn_log_multiplier", ""};
    if (config.is_restated()) return config.options.is_for_latent ? 10 * config.get(kTenth, 0.0) : 0;
    const double weight = config.get(config.scaling("", "mscale_all_dim"), 0.0);
    if (config.options.is_for_latent) config.restate(kTenth.gguf, weight / 10);
    return weight;
}

bool rounds_ramp(const Settings& config) {
    const bool in_gguf = config.options.gguf_rounds_yarn;
    const Key key = config.scaling("", "truncate");
    return config.has(key) ? config.get<bool>(key) : config.folder_switch("rope_scaling.truncate", in_gguf, true);
}

/// YaRN has the same aim, but blends by pair index, and lengthens the vectors to sharpen attention.
void scale_as_yarn(const Settings& config, Spectrum& spectrum) {
    const double factor = scaling_factor(config);
    const auto pairs = static_cast<double>(spectrum.frequencies.size());
    const auto pair_that_turns = [&](double turns) {
        return pairs * std::log(original_context(config) / (2 * std::numbers::pi * turns)) / std::log(spectrum.base);
    };
    double first = pair_that_turns(config.positive(config.scaling("rope.scaling.yarn_beta_fast", "beta_fast"), 32));
    double last = pair_that_turns(config.positive(config.scaling("rope.scaling.yarn_beta_slow", "beta_slow"), 1));
    if (rounds_ramp(config)) {
        first = std::floor(first);
        last = std::ceil(last);
    }
    first = std::max(first, 0.0);
    last = std::min(last, 2 * pairs - 1);
    const double ramp = last == first ? 0.001 : last - first;
    for (size_t pair = 0; double& frequency : spectrum.frequencies) {
        frequency = slow_down(frequency, factor, (static_cast<double>(pair++) - first) / ramp);
    }

    const double own = config.get(config.scaling("", "mscale"), 0.0);
    const double all = weight_on_all(config);
    const double usual = config.options.is_for_latent && all != 0 ? 1 : yarn_magnitude(factor);  // in GGUF
    constexpr const char* kStated = "rope.scaling.yarn_attn_factor";
    spectrum.magnitude =
        own != 0 && all != 0 ? yarn_magnitude(factor, own) / yarn_magnitude(factor, all) : yarn_magnitude(factor);
    if (config.is_restated()) spectrum.magnitude = usual;
    const double stated = config.positive(config.scaling(kStated, "attention_factor"), spectrum.magnitude);
    // The GGUF key is also filled from `attn_factor`, a correction below 1 that transformers and llama.cpp both ignore.
    if (stated >= 1 || !config.is_restated()) spectrum.magnitude = stated;

    // llama.cpp heeds only a correction to the usual magnitude.
    config.restate(kStated, {});
    if (spectrum.magnitude != usual) config.restate(kCorrection, spectrum.magnitude / usual);
}

/// Only the fastest share of the pairs turn at all.
void scale_as_proportional(const Settings& config, Spectrum& spectrum) {
    const double turning = config.positive(config.share(), 1) * static_cast<double>(spectrum.frequencies.size());
    const double factor = config.positive(config.scaling("", "factor"), 1);
    constexpr double kStill = 1e30;  // as GGUF says it
    for (int pair = 0; double& frequency : spectrum.frequencies) frequency /= ++pair <= turning ? factor : kStill;
}

/// A folder has LongRoPE's divisors among its settings, and GGUF as a tensor.
std::vector<float> long_rope_divisors(const Settings& config, const Weights& root, std::string_view kind, int pairs) {
    const std::string name = fmt::format("rope_factors_{}", kind);
    const Weights stored = root.at({name, name});
    if (config.is_gguf()) return stored.vector("weight", pairs);
    const Key key = config.scaling("", fmt::format("{}_factor", kind));
    const auto listed = config.get<std::vector<double>>(key);
    if (std::ssize(listed) != pairs || !(std::ranges::min(listed) > 0))
        config.refuse(key, fmt::format("should list {} positive numbers; correct the file or fetch it again", pairs));
    std::vector<float> divisors(listed.begin(), listed.end());
    stored.in_gguf("weight", Tensor::of_floats({pairs}, divisors));
    return divisors;
}

Constant divided(const Spectrum& spectrum, std::vector<float> divisors) {
    for (size_t pair = 0; float& divisor : divisors)
        divisor = static_cast<float>(spectrum.frequencies[pair++] / divisor);
    return make_constant(std::move(divisors));
}

/// Each pair has a divisor of its own, and another one for long contexts.
op::Angles read_long_rope(const Settings& config, const Weights& root, const Spectrum& spectrum) {
    const int original = original_context(config);
    double magnitude = config.positive({kCorrection, ""}, 1);
    if (!config.is_restated()) {
        const double stretch =
            config.positive(config.scaling("", "factor"), 1.0 * config.size(keys::kContext) / original);
        magnitude = config.positive(config.scaling("", "attention_factor"),
                                    stretch > 1 ? std::sqrt(1 + std::log(stretch) / std::log(original)) : 1);
        config.restate(kCorrection, magnitude);
        config.restate(kType, {});
    }
    const auto pairs = static_cast<int>(spectrum.frequencies.size());
    return {divided(spectrum, long_rope_divisors(config, root, "short", pairs)), static_cast<float>(magnitude),
            divided(spectrum, long_rope_divisors(config, root, "long", pairs)), original};
}

/// GGUF has no keys for Llama 3 or proportional scaling, and stores what it divides each frequency by.
void restate_as_divisors(const Settings& config, const Weights& stored, const Spectrum& plain, const Spectrum& scaled) {
    std::vector<float> divisors(plain.frequencies.size());
    for (size_t i = 0; i < divisors.size(); ++i)
        divisors[i] = static_cast<float>(plain.frequencies[i] / scaled.frequencies[i]);
    stored.in_gguf("weight", Tensor::of_floats({std::ssize(divisors)}, divisors));
    for (const char* key : {kType, "rope.scaling.factor", "rope.scaling.original_context_length"})
        config.restate(key, {});
}

op::Angles read_angles(const Settings& config, const Weights& root, int head_size) {
    for (const Name group : {Name{"", "rope_scaling"}, Name{"", "rope_parameters"}}) {
        if (config.has(group)) config.refuse(group, "should be an object or null; correct the file or fetch it again");
    }
    const int pairs = rotated_dimensions(config, head_size) / 2;
    Spectrum spectrum;
    spectrum.base = config.positive(config.base(), config.options.default_base);
    for (int pair = 0; pair < pairs; ++pair) {
        spectrum.frequencies.push_back(std::pow(spectrum.base, -static_cast<double>(pair) / pairs));
    }

    const Weights stored = root.at({"rope_freqs", "rope_freqs"});
    const auto scaling = config.get<std::string>(config.type(), config.by_format("linear", "default"));
    if (scaling == "longrope" || scaling == "su" || root.implies("rope_factors_long.weight"))
        return read_long_rope(config, root, spectrum);
    if (scaling == "linear") {
        const double factor = scaling_factor(config);
        for (double& frequency : spectrum.frequencies) frequency /= factor;
    } else if (scaling == "llama3") {
        const Spectrum plain = spectrum;
        scale_as_llama3(config, spectrum);
        if (config.covers_all_layers()) restate_as_divisors(config, stored, plain, spectrum);
    } else if (scaling == "proportional" && !config.is_for_sliding()) {
        const Spectrum plain = spectrum;
        scale_as_proportional(config, spectrum);
        restate_as_divisors(config, stored, plain, spectrum);
    } else if (scaling == "yarn") {
        scale_as_yarn(config, spectrum);
    } else if (scaling == "default" || scaling == "none") {
        config.restate(kType, {});
    } else {
        config.refuse(config.type(), fmt::format("is {}, which is not supported; use a model with no RoPE scaling, or "
                                                 "linear, llama3, yarn or longrope",
                                                 quote(scaling)));
    }

    const bool is_divided = !config.is_for_sliding() && stored.has("weight");
    const double magnitude = spectrum.magnitude * (config.is_restated() ? config.positive({kCorrection, ""}, 1) : 1);
    return {divided(spectrum, is_divided ? stored.vector("weight", pairs) : std::vector(pairs, 1.0F)),
            static_cast<float>(magnitude)};
}

}  // namespace

Rope::Rope(Graph& graph, const Config& config, const Weights& root, int head_size, const Options& options)
    : angles_(angles(graph, read_angles({config, options}, root, head_size))),
      rotation_{head_size, angles_.width() / 2, options.pairing} {}

std::optional<Rope> Rope::of_keys(Graph& graph, const Graph& other, Cache cache) {
    for (const Node& node : other.nodes) {
        if (!std::holds_alternative<op::Store>(node.op) || cache_of(node.op) != cache.index) continue;
        const Node& keys = other.nodes[node.inputs[0]];
        if (const auto* rotation = std::get_if<op::Rotate>(&keys.op))
            return Rope(angles(graph, std::get<op::Angles>(other.nodes[keys.inputs[1]].op)), *rotation);
    }
    return std::nullopt;
}

double Rope::latent_sharpening(const Config& config) {
    const Settings settings(config, {.is_for_latent = true});
    if (settings.find<std::string>(settings.type()) != "yarn") return 1;
    return std::pow(yarn_magnitude(scaling_factor(settings), weight_on_all(settings)), 2);
}

int Rope::original_context(const Config& config) { return quern::original_context({config, {}}); }

}  // namespace quern
