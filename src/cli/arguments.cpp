#include "cli/arguments.h"

#include <fmt/core.h>

#include "base/byte_size.h"

namespace quern::cli {

namespace {

void add_cache_flags(Flags& flags, KvType& cache) {
    const auto add = [&](const std::string& names, const std::string& help, std::vector<TensorType*> targets) {
        return flags.choice(names, {"f16", "f32", "q8_0", "q4_0"}, help,
                            [targets = std::move(targets)](const std::string& name) {
                                for (TensorType* target : targets) *target = parse_type_name(name).value();
                            });
    };
    // Flags are taken in the order of their declaration, so the narrower ones win.
    add("--kv-type", "f16 (default), f32, q8_0 or q4_0; also -ctk, -ctv", {&cache.keys, &cache.values})
        .value_name("TYPE");
    add("--cache-type-k", "", {&cache.keys}).hidden();
    add("--cache-type-v", "", {&cache.values}).hidden();
    flags.choice("--kv-rotation", {"on", "off"}, "", [&](const std::string& text) { cache.rotates = text == "on"; })
        .hidden();
}

}  // namespace

EngineOptions Arguments::engine_on_devices() const {
    EngineOptions options = engine;
    if (options.cluster == nullptr) options.devices = devices.choose();
    return options;
}

void add_template_flag(Flags& flags, Arguments& arguments) {
    flags.text("--chat-template,--chat-template-file", "T", arguments.chat_template, "A template's name, file or text");
}

Flag add_stats_flag(Flags& flags, Arguments& arguments) {
    return flags.text("--stats", "FILE", arguments.stats_path, "Write token counts as JSON at exit");
}

void add_media_flags(Flags& flags, Arguments& arguments) {
    flags.add("--image", "FILE", "JPEG, PNG or WebP; --mmproj FILE adds a tower",
              [&](const std::string& file) { arguments.images.push_back(file); });
    flags.text("--mmproj", "FILE", arguments.projector, "").hidden();
    // No family takes audio. The flag is there so that the error can name the part that is missing.
    flags.add("--audio", "FILE", "", [&](const std::string&) { arguments.has_audio = true; }).hidden();
}

void add_threads_flag(Flags& flags, Arguments& arguments) {
    flags.number("-t,--threads", arguments.engine.threads, -1, EngineOptions::kMostThreads,
                 "Threads (default: one per core)");
}

void add_quant_flags(Flags& flags, Arguments& arguments) {
    flags.add("--quant", "TYPE", "Quantize while loading; --imatrix FILE guides it", [&](const std::string& text) {
        // Flags are taken in the order declared, whatever their order on the command line.
        if (arguments.random_weights) {
            arguments.random_weights_as.set(text);
        } else {
            arguments.quant.set_mix("--quant", text);
        }
    });
    arguments.quant.declare(flags);
    for (const char* name : {"--imatrix", "--allow-requantize"}) flags.find(name).hidden();
}

Flag add_size_flag(Flags& flags, const std::string& name, uint64_t& target, const std::string& help) {
    return flags.add(name, "SIZE", help, [name, &target](const std::string& text) {
        const std::optional<uint64_t> bytes = parse_bytes(text);
        if (!bytes) throw WrongUsage(fmt::format("{} takes a size such as 512M or 8GB, not '{}'", name, text));
        target = *bytes;
    });
}

void add_engine_flags(Flags& flags, Arguments& arguments) {
    arguments.adapters.declare(flags);
    EngineOptions& engine = arguments.engine;
    add_threads_flag(flags, arguments);
    flags.number("-c,--ctx-size", engine.context, 0, kMostTokens, "Context in tokens (default: the model's)");
    add_cache_flags(flags, engine.kv_type);
    flags.number("--chunk,--batch-size,-b,--ubatch-size", engine.batch, 1, EngineOptions::kLargestBatch,
                 "Most tokens in one step (default: 512)");
    arguments.devices.declare(flags);
    // The footers of the commands that generate list these in less room.
    add_size_flag(flags, "--memory", engine.memory, "").hidden();
    flags.toggle("--mlock", engine.locks_weights, "").hidden();
    arguments.draft.declare(flags);
}

}  // namespace quern::cli
