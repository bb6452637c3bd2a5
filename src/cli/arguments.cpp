#include "cli/arguments.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "base/environment.h"
#include "cli/commands.h"
#include "quant/encode.h"

namespace quern::cli {

namespace {

constexpr int kWrongUsage = 2;
constexpr int kMostTokens = 1 << 24;
constexpr int kMostRows = 1 << 16;
constexpr int kMostThreads = 1024;

constexpr auto kModelHelp =
    "MODEL is a GGUF file, a safetensors folder, owner/repo[:QUANT] on Hugging Face,\n"
    "or a name in the local Ollama store.";

/// One short line for each flag, so that help fits a screen.
class BriefHelp : public CLI::Formatter {
public:
    BriefHelp() { column_width(28); }
    std::string make_option_opts(const CLI::Option* option) const override {
        return option->get_positional() || option->get_option_text().empty() ? "" : " " + option->get_option_text();
    }
    std::string make_option_name(const CLI::Option* option, bool /*is_positional*/) const override {
        const std::string name = option->get_name();
        return option->get_snames().empty() ? name : fmt::format("-{}, {}", option->get_snames().front(), name);
    }
    std::string make_positionals(const CLI::App* /*app*/) const override { return ""; }
};

template <class T>
std::optional<T> parse_number(std::string_view text) {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
}

/// Adds flags to one command. Every value arrives as text, and a later use of a flag overrides an earlier one.
class Flags {
public:
    explicit Flags(CLI::App* command) : command_(command) {}

    CLI::Option* add(const std::string& names, const std::string& value_name, const std::string& help,
                     const std::function<void(const std::string&)>& take) {
        const auto take_each = [take](const CLI::results_t& texts) {
            for (const std::string& text : texts) take(text);
            return true;
        };
        return command_->add_option(names, take_each, help)
            ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
            ->option_text(value_name);
    }

    template <class Target>
    CLI::Option* text(const std::string& names, const std::string& value_name, Target& target,
                      const std::string& help) {
        return add(names, value_name, help, [&target](const std::string& text) { target = text; });
    }

    template <class T, class Target>
    CLI::Option* number(const std::string& names, Target& target, T lowest, T highest, const std::string& help) {
        return add(names, std::is_integral_v<T> ? "N" : "X", help, [=, &target](const std::string& text) {
            const std::optional<T> value = parse_number<T>(text);
            if (!value || !(*value >= lowest && *value <= highest)) {
                throw CLI::ValidationError(
                    fmt::format("{} takes {} from {} to {}, not '{}'", names.substr(0, names.find(',')),
                                std::is_integral_v<T> ? "a whole number" : "a number", lowest, highest, text));
            }
            target = *value;
        });
    }

    /// A flag that has a fixed set of values.
    CLI::Option* choice(const std::string& name, const std::vector<std::string>& choices, const std::string& help,
                        const std::function<void(const std::string&)>& take) {
        const std::string listed = CLI::detail::join(choices, "|");
        return add(name, listed, help, [=](const std::string& text) {
            if (std::ranges::count(choices, text) == 0)
                throw CLI::ValidationError(fmt::format("{} takes {}, not '{}'", name, listed, text));
            take(text);
        });
    }

    void toggle(const std::string& name, bool& target, const std::string& help) {
        command_->add_flag(name, target, help);
    }

    CLI::App* command() const { return command_; }

private:
    CLI::App* command_;
};

/// llama.cpp's form, ID+BIAS or ID-BIAS.
std::pair<Token, float> parse_logit_bias(std::string_view text) {
    const size_t sign = std::min(text.find_first_of("+-"), text.size());
    const auto token = parse_number<Token>(text.substr(0, sign));
    const auto bias = parse_number<float>(text.substr(text.substr(sign).starts_with('+') ? sign + 1 : sign));
    if (!token || !bias) throw CLI::ValidationError(fmt::format("-l takes ID+BIAS, ID-BIAS or ID-inf, not '{}'", text));
    return {*token, *bias};
}

TensorType parse_quant(const std::string& text) {
    const std::optional<TensorType> type = parse_type_name(text);
    if (type && can_encode(*type)) return *type;
    throw CLI::ValidationError(fmt::format("--quant takes one of {}, not '{}'", encodable_type_names(), text));
}

std::vector<Token> parse_ids(const std::string& text) {
    std::vector<Token> ids;
    for (const std::string& item : CLI::detail::split(text, ',')) {
        const auto id = parse_number<Token>(CLI::detail::trim_copy(item));
        if (!id) throw CLI::ValidationError(fmt::format("--ids takes numbers joined by commas, not '{}'", item));
        ids.push_back(*id);
    }
    return ids;
}

void add_engine_flags(Flags& flags, Arguments& arguments) {
    EngineOptions& engine = arguments.engine;
    flags.number("-t,--threads", engine.threads, -1, kMostThreads, "Threads (default: one per core)");
    flags.number("-c,--ctx-size", engine.context, 0, kMostTokens, "Context in tokens (default: the model's)");
    flags.choice("--kv-type", {"f16", "f32"}, "KV cache precision (default: f16)",
                 [&](const std::string& type) { engine.kv_type = type == "f32" ? TensorType::F32 : TensorType::F16; });
    flags.number("--chunk,--batch-size,-b,--ubatch-size", engine.batch, 1, kMostRows,
                 "Most tokens in one step (default: 512)");
    flags.text("--stats", "FILE", arguments.stats_path, "Write token counts as JSON at exit");
    // These have only values that describe what always happens, so help leaves them out.
    flags.choice("--device", {"auto", "cpu"}, "", [](const std::string&) {})->group("");
    flags.choice("--draft", {"auto", "none"}, "", [](const std::string&) {})->group("");
}

void add_media_flags(Flags& flags, Arguments& arguments) {
    flags.add("--image", "FILE", "A JPEG, PNG or WebP image; may be repeated",
              [&](const std::string& file) { arguments.images.push_back(file); });
    flags.text("--mmproj", "FILE", arguments.projector, "The vision tower, if it has its own GGUF file");
    // No family takes audio. The flag is there so that the error can name the part that is missing.
    flags.add("--audio", "FILE", "", [&](const std::string&) { arguments.has_audio = true; })->group("");
}

void add_template_flag(Flags& flags, Arguments& arguments) {
    flags.text("--chat-template,--chat-template-file", "T", arguments.chat_template, "A template's name, file or text");
}

void add_sampling_flags(Flags& flags, SamplingFlags& sampling) {
    flags.number("--temp,--temperature", sampling.temperature, 0.0F, 1000.0F, "Temperature; 0 is greedy");
    flags.add("-s,--seed", "N", "Seed (default, or -1: random)", [&](const std::string& text) {
        sampling.seed = parse_number<uint64_t>(text);
        if (!sampling.seed && text != "-1")
            throw CLI::ValidationError(fmt::format("--seed takes a whole number, not '{}'", text));
    });
    // The footer of `run` lists these in less room.
    flags.number("--top-k", sampling.top_k, 0, kMostTokens, "")->group("");
    flags.number("--top-p", sampling.top_p, 0.0F, 1.0F, "")->group("");
    flags.number("--min-p", sampling.min_p, 0.0F, 1.0F, "")->group("");
    flags.number("--repeat-penalty", sampling.repeat_penalty, 0.001F, 1000.0F, "")->group("");
    flags.number("--frequency-penalty", sampling.frequency_penalty, -1000.0F, 1000.0F, "")->group("");
    flags.number("--presence-penalty", sampling.presence_penalty, -1000.0F, 1000.0F, "")->group("");
    flags.number("--repeat-last-n", sampling.penalty_window, -1, kMostTokens, "")->group("");
    flags
        .add("-l,--logit-bias", "", "",
             [&](const std::string& text) { sampling.logit_bias.push_back(parse_logit_bias(text)); })
        ->group("");
}

void add_run_flags(Flags flags, Arguments& arguments) {
    Arguments::Run& run = arguments.run;
    CLI::Option* prompt = flags.text("PROMPT", "", run.prompt, "")->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    flags.text("-p,--prompt", "", run.prompt, "")->group("")->excludes(prompt);
    flags.number("-n,--predict,--n-predict", run.max_tokens, -1, kMostTokens, "Most tokens in a reply");
    CLI::Option* system = flags.text("--system,--system-prompt", "TEXT", run.system, "The system message");
    flags.toggle("--raw", run.raw, "Continue the text, with no chat template");
    add_template_flag(flags, arguments);
    flags.command()->get_option("--raw")->excludes(system)->excludes("--chat-template");
    flags.add("-r,--stop,--reverse-prompt", "TEXT", "End the reply before TEXT; may be repeated",
              [&](const std::string& text) {
                  if (text.empty()) throw CLI::ValidationError("--stop takes some text");
                  run.stops.push_back(text);
              });
    add_media_flags(flags, arguments);
    add_sampling_flags(flags, run.sampling);
    add_engine_flags(flags, arguments);
    flags.command()->footer(
        "Also --top-k N, --top-p X, --min-p X, --logit-bias ID+X, --repeat-last-n N,\n"
        "--repeat-penalty X, --frequency-penalty X and --presence-penalty X.\n"
        "Sampling defaults to the model's own settings.");
}

void add_bench_flags(Flags flags, Arguments& arguments) {
    Arguments::Bench& bench = arguments.bench;
    flags.number("-p,--n-prompt", bench.prompt_tokens, 0, kMostTokens, "Prompt tokens to time (default: 512)");
    flags.number("-n,--n-gen", bench.generated_tokens, 0, kMostTokens, "Generated tokens to time (default: 128)");
    flags.number("-d,--n-depth,--depth", bench.depth, 0, kMostTokens, "Tokens already in the context (default: 0)");
    flags.number("--parallel", arguments.engine.sequences, 1, 1024, "Sequences at once (default: 1)");
    flags.number("-r,--repetitions,--runs", bench.runs, 1, 1000, "Timed runs, after one warm-up (default: 5)");
    flags.toggle("--json", arguments.json, "Print one JSON object");
    flags.toggle("--random-weights", arguments.random_weights, "Make up the weights; MODEL may be a config.json");
    flags
        .add("--quant", "TYPE", "The random weights' type (default: F16)",
             [&](const std::string& text) { arguments.quant = parse_quant(text); })
        ->needs("--random-weights");
    add_media_flags(flags, arguments);
    flags.command()->get_option("--mmproj")->excludes("--random-weights");
    add_engine_flags(flags, arguments);
}

void add_logits_flags(Flags flags, Arguments& arguments) {
    flags.add("--ids", "1,2,3", "The tokens", [&](const std::string& text) { arguments.logits.ids = parse_ids(text); })
        ->required();
    flags.text("-o,--output", "OUT.npy", arguments.logits.output_path, "For float32 [tokens, vocabulary]")->required();
    add_media_flags(flags, arguments);
    add_engine_flags(flags, arguments);
}

void add_commands(CLI::App& app, Arguments& arguments) {
    const auto command = [&](const std::string& name, void (*function)(const Arguments&), const std::string& help) {
        return Flags(app.add_subcommand(name, help)->group("Commands")->callback([&arguments, function] {
            arguments.command = function;
        }));
    };
    const auto on_model = [&](Flags flags) {
        flags.command()->add_option("MODEL", arguments.model)->required();
        return flags;
    };
    add_run_flags(on_model(command("run", run_command, "Chat, or answer PROMPT and piped input")), arguments);
    on_model(command("pull", pull_command, "Download or update a model"));
    command("list", list_command, "List the models on this machine");
    on_model(command("show", show_command, "Describe a model"));
    on_model(command("rm", remove_command, "Delete a downloaded model"));
    add_bench_flags(on_model(command("bench", bench_command, "Measure prefill and decode speed")), arguments);
    add_logits_flags(on_model(command("logits", logits_command, "Write the logits for token ids")), arguments);
    on_model(command("tokenize", tokenize_command, "Turn standard input into a JSON array of ids"))
        .toggle("--bos", arguments.add_bos, "Add what raw text gets, such as BOS");
    Flags render = on_model(command("template", template_command, "Render a chat template over JSON variables"));
    render.command()->footer("MODEL may also be a .jinja file. The variables come on standard input.");
    add_template_flag(render, arguments);
}

/// llama.cpp has long flags with one dash, which CLI11 would read as a short flag with its value attached. Those that
/// quern has get their own spelling, and the rest a second dash, so that they are refused by name.
std::vector<std::string> words_for_parser(int argc, char** argv) {
    const std::map<std::string, std::string> renamed{
        {"-sys", "--system"}, {"-ub", "--chunk"}, {"-np", "--parallel"}, {"-no-cnv", "--raw"}, {"-mm", "--mmproj"}};
    const std::set<std::string> takes_any_text{"-r",       "--stop",   "--reverse-prompt", "-p",
                                               "--prompt", "--system", "--system-prompt"};
    const auto is_long_flag = [](const std::string& word) {
        return word.size() > 2 && word[0] == '-' && word[1] != '-' &&
               word.find_first_not_of("-abcdefghijklmnopqrstuvwxyz") == std::string::npos;
    };
    std::vector<std::string> words(argv + 1, argv + argc);
    for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
        if (is_long_flag(*word)) *word = renamed.contains(*word) ? renamed.at(*word) : "-" + *word;
        if (takes_any_text.contains(*word) && word + 1 != words.end()) ++word;
    }
    if (!words.empty() && words.front() == "help") {
        words.erase(words.begin());
        words.emplace_back("--help");
    }
    std::ranges::reverse(words);
    return words;
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int argc, char** argv) {
    Arguments arguments;
    arguments.engine.instruction_set = process_environment("QUERN_ISA").value_or("");

    CLI::App app("quern runs language models on your own hardware.", "quern");
    app.formatter(std::make_shared<BriefHelp>());
    app.set_help_flag("-h,--help", "Print this help");
    app.set_version_flag("--version", "quern " QUERN_VERSION, "Print the version");
    app.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app.require_subcommand(0, 1);
    app.footer(kModelHelp);
    add_commands(app, arguments);
    try {
        app.parse(words_for_parser(argc, argv));
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& error) {
        const std::vector<CLI::App*> chosen = app.get_subcommands();
        std::string cause = error.what();
        std::ranges::replace(cause, '\n', ' ');
        fmt::print(stderr, "quern: {}; see 'quern {}--help'\n", cause,
                   chosen.empty() ? "" : chosen.front()->get_name() + " ");
        return kWrongUsage;
    }
    if (arguments.command == nullptr) {
        fmt::print(stderr, "{}", app.help());
        return kWrongUsage;
    }
    if (arguments.run.max_tokens == -1) arguments.run.max_tokens.reset();  // llama.cpp's "no limit"
    return arguments;
}

}  // namespace quern::cli
