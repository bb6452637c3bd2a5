#include "convert/as_gguf.h"

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "graph/compare.h"

namespace quern {

namespace {

TensorMap convert_tensors(const Transcript& transcript) {
    TensorMap tensors;
    for (const Binding& binding : transcript.bindings) {
        if (binding.is_alias || transcript.replacements.contains(binding.gguf_name) || binding.gguf_name.empty())
            continue;
        tensors[binding.gguf_name] =
            transcript.change_of(binding).applied_to(binding.is_stack ? stacked(binding.parts) : binding.parts.front());
    }
    for (const auto& [name, tensor] : transcript.replacements) {
        if (tensor) tensors[name] = *tensor;
    }
    for (auto& [name, tensor] : tensors) {
        tensor.name = name;
        tensor.type_name = type_name(tensor.type);
    }
    return tensors;
}

/// Files hold reals as F32. Rounding them now makes this checkpoint the same model as the file that is written from it.
Metadata::Value as_stored(Metadata::Value value) {
    if (auto* real = std::get_if<double>(&value)) *real = static_cast<float>(*real);
    if (auto* reals = std::get_if<std::vector<double>>(&value)) {
        for (double& real : *reals) real = static_cast<float>(real);
    }
    return value;
}

Metadata convert_settings(const Checkpoint& folder, const Transcript& transcript) {
    const std::string& architecture = transcript.architecture;
    Metadata settings(folder.settings.origin());
    settings.set("general.architecture", architecture);
    settings.set("general.type", "model");
    for (const Metadata::Entries* entries : {&transcript.settings, &transcript.declared}) {
        for (const auto& [key, value] : *entries)
            settings.set(fmt::format("{}.{}", architecture, key), as_stored(value));
    }
    return settings;
}

void set_own(Metadata& settings, const std::string& key, const Metadata::Value& value) {
    const bool is_real = std::holds_alternative<double>(value) || std::holds_alternative<std::vector<double>>(value);
    settings.set(key, value, is_real ? std::optional(GgufKind::F64) : std::nullopt);
}

bool sees_the_same(const std::optional<Vision>& a, const std::optional<Vision>& b) {
    if (!a || !b) return !a && !b;
    const Image probe{2, 1, {10, 70, 130, 250, 190, 40}};
    return a->token == b->token && a->prepare(probe) == b->prepare(probe);
}

/// The checkpoint's model, if that is the one expected.
std::optional<Model> trace_if_same(const Checkpoint& checkpoint, const Model& expected) {
    try {
        Model found = Model::trace(checkpoint);
        if (computes_the_same(found.graph, expected.graph) && found.pooling == expected.pooling &&
            sees_the_same(found.senses.vision, expected.senses.vision))
            return found;
    } catch (const Error&) {
        // It lacks a setting that it cannot do without.
    }
    return std::nullopt;
}

/// Most settings that GGUF has no key for say only what it implies. Tracing without them shows which say more.
TracedGguf with_needed_own_settings(const Checkpoint& plain, const Metadata::Entries& own) {
    Checkpoint gguf = plain;
    for (const auto& [key, value] : own) set_own(gguf.settings, key, value);
    Model model = Model::trace(gguf);
    if (own.empty()) return {plain, std::move(model)};
    if (std::optional<Model> same = trace_if_same(plain, model)) return {plain, *std::move(same)};
    for (const auto& [key, value] : own) {
        gguf.settings.set(key, {});
        if (std::optional<Model> same = trace_if_same(gguf, model)) {
            model = *std::move(same);
        } else {
            set_own(gguf.settings, key, value);
        }
    }
    return {std::move(gguf), std::move(model)};
}

}  // namespace

Checkpoint as_gguf(const Checkpoint& checkpoint) {
    return checkpoint.format == Checkpoint::Format::Gguf ? checkpoint : as_traced_gguf(checkpoint).checkpoint;
}

TracedGguf as_traced_gguf(const Checkpoint& checkpoint) {
    if (checkpoint.format == Checkpoint::Format::Gguf) return {checkpoint, Model::trace(checkpoint)};
    const Transcript transcript = Model::trace(checkpoint).transcript;
    Checkpoint gguf;
    gguf.path = checkpoint.path;
    gguf.settings = convert_settings(checkpoint, transcript);
    gguf.tensors = convert_tensors(transcript);
    gguf.generation = checkpoint.generation;
    if (constexpr const char* kEnd = "eos_token_id"; !gguf.generation.has(kEnd) && checkpoint.settings.has(kEnd))
        gguf.generation.set(kEnd, checkpoint.settings.entries().at(kEnd));
    return with_needed_own_settings(gguf, transcript.own_settings);
}

std::vector<std::string> own_keys(const Metadata& gguf) {
    std::vector<std::string> keys;
    for (const auto& [key, value] : gguf.entries()) {
        if (key.starts_with("quern.") && gguf.has(key)) keys.push_back(key);
    }
    return keys;
}

}  // namespace quern
