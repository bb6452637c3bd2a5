#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cli/adapter_flags.h"
#include "cli/device_flags.h"
#include "cli/draft_flags.h"
#include "cli/flags.h"
#include "cli/quant_flags.h"
#include "cli/reply_flags.h"
#include "engine/engine.h"
#include "engine/sampler.h"

namespace quern::cli {

constexpr int kMostTokens = EngineOptions::kLongestContext;

struct Arguments;
using Command = std::function<void(const Arguments&)>;

/// Sampling flags. Those not given leave the model's own settings in force.
struct SamplingFlags {
    /// Leaves out the seed.
    SamplingOptions applied_to(SamplingOptions options) const;

    std::optional<float> temperature;
    std::optional<int> top_k;
    std::optional<float> top_p;
    std::optional<float> min_p;
    std::optional<float> repeat_penalty;
    std::optional<float> frequency_penalty;
    std::optional<float> presence_penalty;
    std::optional<int> penalty_window;
    std::optional<uint64_t> seed;
    std::vector<std::pair<Token, float>> logit_bias;
};

/// The command line. Each command reads the fields that it has flags for.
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
    } run;

    struct Bench {
        int prompt_tokens = 512;
        int generated_tokens = 128;
        int depth = 0;
        int runs = 5;
        bool profile = false;
        bool without_ceilings = false;
    } bench;

    struct Logits {
        std::vector<Token> ids;
        std::vector<Token> source;
        std::string output_path;
    } logits;

    bool add_bos = false;
};

void add_template_flag(Flags& flags, Arguments& arguments);
void add_sampling_flags(Flags& flags, SamplingFlags& sampling);
void add_threads_flag(Flags& flags, Arguments& arguments);
/// --quant, and the flags that go with it.
void add_quant_flags(Flags& flags, Arguments& arguments);
Flag add_size_flag(Flags& flags, const std::string& name, uint64_t& target, const std::string& help);
/// The flags of every command that runs a model.
void add_engine_flags(Flags& flags, Arguments& arguments);

/// The arguments, or the exit status if there is nothing to run: 0 after help, 2 for wrong usage.
std::variant<Arguments, int> parse_arguments(int argc, char** argv);

}  // namespace quern::cli
