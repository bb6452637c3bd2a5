#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/adapter_flags.h"
#include "cli/device_flags.h"
#include "cli/draft_flags.h"
#include "cli/flags.h"
#include "cli/quant_flags.h"
#include "cli/reply_flags.h"
#include "engine/engine.h"

namespace quern::cli {

constexpr int kMostTokens = EngineOptions::kLongestContext;

struct Arguments;
using Command = std::function<void(const Arguments&)>;

/// The part of the command line that commands share. Each reads the fields that it has flags for.
struct Arguments {
    /// `engine`, with the GPUs that the flags choose. Finding and testing those takes a moment.
    EngineOptions engine_on_devices() const;

    Command command;
    bool can_use_ranks = false;
    std::string model;
    std::string projector;
    std::vector<std::string> images;
    bool has_audio = false;
    EngineOptions engine;
    DeviceFlags devices;
    AdapterFlags adapters;
    DraftFlags draft;
    std::string chat_template;
    std::string stats_path;
    bool json = false;
    bool random_weights = false;
    RandomTypes random_weights_as;
    QuantFlags quant;

    struct Run {
        std::optional<std::string> prompt;
        std::optional<std::string> system;
        std::optional<int> max_tokens;
        bool raw = false;
        std::vector<std::string> stops;
        SamplingFlags sampling;
        ReasoningWishes reasoning;
        FormFlags form;
    } run;  ///< `serve` takes some of these as its defaults.
};

void add_template_flag(Flags& flags, Arguments& arguments);
void add_media_flags(Flags& flags, Arguments& arguments);
Flag add_stats_flag(Flags& flags, Arguments& arguments);
void add_threads_flag(Flags& flags, Arguments& arguments);
/// --quant, and the flags that go with it.
void add_quant_flags(Flags& flags, Arguments& arguments);
Flag add_size_flag(Flags& flags, const std::string& name, uint64_t& target, const std::string& help);
/// The flags of every command that runs a model.
void add_engine_flags(Flags& flags, Arguments& arguments);

}  // namespace quern::cli
