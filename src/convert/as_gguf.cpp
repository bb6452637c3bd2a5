#include "convert/as_gguf.h"

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "graph/compare.h"
#include "models/model.h"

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

bool is_read_as(const Checkpoint& checkpoint, const Model& expected) {
    try {
        const Model found = Model::trace(checkpoint);
        return computes_the_same(found.graph, expected.graph) && found.pooling == expected.pooling &&
               sees_the_same(found.senses.vision, expected.senses.vision);
    } catch (const Error&) {
        return false;
    }
}

/// Most settings that GGUF has no key for say only what it implies. Tracing without them shows which say more.
void add_needed_own_settings(Checkpoint& gguf, const Metadata::Entries& own) {
    const Checkpoint plain = gguf;
    for (const auto& [key, value] : own) set_own(gguf.settings, key, value);
    const Model expected = Model::trace(gguf);
    if (is_read_as(plain, expected)) {
        gguf = plain;
        return;
    }
    for (const auto& [key, value] : own) {
        gguf.settings.set(key, {});
        if (!is_read_as(gguf, expected)) set_own(gguf.settings, key, value);
    }
}

}  // namespace

Checkpoint as_gguf(const Checkpoint& checkpoint) {
    if (checkpoint.format == Checkpoint::Format::Gguf) return checkpoint;
    const Transcript transcript = Model::trace(checkpoint).transcript;
    Checkpoint gguf;
    gguf.path = checkpoint.path;
    gguf.settings = convert_settings(checkpoint, transcript);
    gguf.tensors = convert_tensors(transcript);
    add_needed_own_settings(gguf, transcript.own_settings);
    gguf.generation = checkpoint.generation;
    if (constexpr const char* kEnd = "eos_token_id"; !gguf.generation.has(kEnd) && checkpoint.settings.has(kEnd))
        gguf.generation.set(kEnd, checkpoint.settings.entries().at(kEnd));
    return gguf;
}

std::vector<std::string> own_keys(const Metadata& gguf) {
    std::vector<std::string> keys;
    for (const auto& [key, value] : gguf.entries()) {
        if (key.starts_with("quern.") && gguf.has(key)) keys.push_back(key);
    }
    return keys;
}

}  // namespace quern
