#include "cli/quant_flags.h"

#include "cli/terminal.h"
#include "convert/as_gguf.h"
#include "quant/encode.h"
#include "quantize/quantized.h"

namespace quern::cli {

void QuantFlags::declare(Flags& flags) {
    flags.add("--imatrix", "FILE", "An importance matrix to quantize by", [this](const std::string& path) {
        if (!mix) throw WrongUsage("--imatrix needs a TYPE to quantize the model's own weights to");
        imatrix = path;
    });
    flags.toggle("--allow-requantize", allow_requantize, "Start from weights that are already quantized");
}

void QuantFlags::set_mix(std::string_view flag, const std::string& text) {
    const Mix* found = Mix::find(text);
    if (found == nullptr) throw WrongUsage(fmt::format("{} takes one of {}, not '{}'", flag, Mix::names(), text));
    mix = *found;
}

Recipe QuantFlags::complete(Recipe recipe) const {
    recipe.mix = mix.value();
    recipe.allow_requantize = allow_requantize;
    recipe.importance_file = imatrix;
    if (imatrix.empty()) return recipe;
    if (is_quantized(recipe.mix.type) || !recipe.overrides.empty() || recipe.head_type || recipe.embedding_type) {
        recipe.importance = std::make_shared<const Importance>(Importance::read(imatrix));
    } else {
        note(fmt::format("quern: {} has no use for an importance matrix", recipe.mix.name));
    }
    return recipe;
}

Checkpoint QuantFlags::apply(Checkpoint model) const {
    if (!mix) return model;
    return quantized(as_gguf(model), complete({}));
}

void RandomTypes::set(const std::string& text) {
    *this = {};
    if (const std::optional<TensorType> named = parse_type_name(text); named && can_encode(*named)) {
        type = *named;
    } else if (const Mix* found = Mix::find(text)) {
        mix = *found;
    } else {
        throw WrongUsage(fmt::format("with --random-weights, --quant takes a mix such as Q4_K_M or one of {}, not '{}'",
                                     encodable_type_names(), text));
    }
}

}  // namespace quern::cli
