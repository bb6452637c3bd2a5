#include "cli/arguments.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "base/ascii.h"
#include "base/byte_size.h"
#include "base/environment.h"
#include "cli/commands.h"
#include "cli/shell_files.h"

namespace quern::cli {

namespace {

constexpr auto kModelHelp = "MODEL is a GGUF file, a safetensors folder, owner/repo[:QUANT] or Ollama's name.";

/// llama.cpp's form, ID+BIAS or ID-BIAS.
std::pair<Token, float> parse_logit_bias(std::string_view text) {
    const size_t sign = std::min(text.find_first_of("+-"), text.size());
    const auto token = parse_number<Token>(text.substr(0, sign));
    const auto bias = parse_number<float>(text.substr(text.substr(sign).starts_with('+') ? sign + 1 : sign));
    if (!token || !bias) throw WrongUsage(fmt::format("-l takes ID+BIAS, ID-BIAS or ID-inf, not '{}'", text));
    return {*token, *bias};
}

std::vector<Token> parse_ids(std::string_view flag, const std::string& text) {
    std::vector<Token> ids;
    std::istringstream items(text.empty() ? "," : text);
    for (std::string item; std::getline(items, item, ',');) {
        item = std::string(trimmed(item));
        const auto id = parse_number<Token>(item);
        if (!id) throw WrongUsage(fmt::format("{} takes numbers joined by commas, not '{}'", flag, item));
        ids.push_back(*id);
    }
    return ids;
}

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

void add_stats_flag(Flags& flags, Arguments& arguments) {
    flags.text("--stats", "FILE", arguments.stats_path, "Write token counts as JSON at exit");
}

void add_media_flags(Flags& flags, Arguments& arguments) {
    flags.add("--image", "FILE", "JPEG, PNG or WebP; --mmproj FILE adds a tower",
              [&](const std::string& file) { arguments.images.push_back(file); });
    flags.text("--mmproj", "FILE", arguments.projector, "").hidden();
    // No family takes audio. The flag is there so that the error can name the part that is missing.
    flags.add("--audio", "FILE", "", [&](const std::string&) { arguments.has_audio = true; }).hidden();
}

void add_run_flags(Flags flags, Arguments& arguments) {
    Arguments::Run& run = arguments.run;
    flags.positional("PROMPT", [&](const std::string& text) { run.prompt = text; });
    flags.text("-p,--prompt", "", run.prompt, "").hidden().excludes("PROMPT");
    flags.number("-n,--predict,--n-predict", run.max_tokens, -1, kMostTokens, "Most tokens in a reply");
    flags.text("--system,--system-prompt", "TEXT", run.system, "The system message");
    flags.toggle("--raw", run.raw, "Continue the text, with no chat template");
    add_template_flag(flags, arguments);
    flags.find("--raw").excludes("--system").excludes("--chat-template");
    flags.add("-r,--stop,--reverse-prompt", "TEXT", "End the reply before TEXT; may be repeated",
              [&](const std::string& text) {
                  if (text.empty()) throw WrongUsage("--stop takes some text");
                  run.stops.push_back(text);
              });
    add_media_flags(flags, arguments);
    add_sampling_flags(flags, run.sampling);
    add_reasoning_flags(flags, run.reasoning);
    run.form.declare(flags);
    for (const char* name : {"--reasoning", "--reasoning-effort", "--reasoning-budget"})
        flags.find("--raw").excludes(name);
    add_quant_flags(flags, arguments);
    flags.find("--quant").hidden();
    add_engine_flags(flags, arguments);
    add_stats_flag(flags, arguments);
    flags.find("--stats").hidden();
    flags.footer(
        "Also --json-schema S, --grammar G, --regex R, --reasoning on|off, --quant TYPE,\n"
        "--reasoning-budget N, --draft auto|none|ngram|mtp|MODEL, --memory SIZE, --mlock,\n"
        "--stats FILE, --top-k N, --top-p X, --min-p X, --logit-bias ID+X, and\n"
        "--repeat-penalty X and the like. Sampling defaults to the model's own settings.");
}

void add_bench_flags(Flags flags, Arguments& arguments) {
    Arguments::Bench& bench = arguments.bench;
    flags.number("-p,--n-prompt", bench.prompt_tokens, 0, kMostTokens, "Prompt tokens to time (default: 512)");
    flags.number("-n,--n-gen", bench.generated_tokens, 0, kMostTokens, "Generated tokens to time (default: 128)");
    flags.number("-d,--n-depth,--depth", bench.depth, 0, kMostTokens, "Tokens already in the context (default: 0)");
    flags.number("--parallel", arguments.engine.sequences, 1, 1024, "Sequences at once (default: 1)");
    flags.number("-r,--repetitions,--runs", bench.runs, 1, 1000, "Timed runs, after one warm-up (default: 5)");
    flags.toggle("--profile", bench.profile, "Time each op too (--no-ceilings saves a second)");
    flags.toggle("--no-ceilings", bench.without_ceilings, "").hidden();
    flags.toggle("--json", arguments.json, "Print one JSON object");
    flags.toggle("--random-weights", arguments.random_weights, "Make up the weights; MODEL may be a config.json");
    add_quant_flags(flags, arguments);
    add_media_flags(flags, arguments);
    flags.find("--mmproj").excludes("--random-weights");
    add_engine_flags(flags, arguments);
    add_stats_flag(flags, arguments);
    flags.find("--stats").hidden();
    flags.find("--json").help("One JSON object; also --stats, --draft, --memory");
}

void add_logits_flags(Flags flags, Arguments& arguments) {
    flags
        .add("--ids", "1,2,3", "The tokens",
             [&](const std::string& text) { arguments.logits.ids = parse_ids("--ids", text); })
        .required();
    flags.text("-o,--output", "OUT.npy", arguments.logits.output_path, "For float32 [tokens, vocabulary]").required();
    flags.add("--source", "1,2,3", "What an encoder reads, for its decoder",
              [&](const std::string& text) { arguments.logits.source = parse_ids("--source", text); });
    add_quant_flags(flags, arguments);
    add_media_flags(flags, arguments);
    add_engine_flags(flags, arguments);
    add_stats_flag(flags, arguments);
}

void add_commands(Parser& parser, Arguments& arguments) {
    const auto runs = [&](Flags flags, const Command& command) {
        flags.when_chosen([&arguments, command] { arguments.command = command; });
        return flags;
    };
    const auto command = [&](const std::string& name, const Command& function, const std::string& help) {
        return runs(parser.add_command(name, help), function);
    };
    const auto on_model = [&](Flags flags) {
        flags.positional("MODEL", [&](const std::string& text) { arguments.model = text; }).required();
        return flags;
    };
    // A tool takes a MODEL, and declares the rest in its own file.
    const auto tool = [&](const std::string& name, DeclareTool declare, const std::string& help) {
        Flags flags = on_model(parser.add_command(name, help));
        runs(flags, declare(flags, arguments));
    };
    add_run_flags(on_model(command("run", run_command, "Chat, or answer PROMPT and piped input")), arguments);
    Flags serve = parser.add_command("serve", "Serve a chat page and the usual HTTP APIs");
    runs(serve, declare_serve(serve, arguments));
    tool("embed", declare_embed, "Turn texts into vectors, or rank them");
    on_model(command("pull", pull_command, "Download or update a model"));
    command("list", list_command, "List the models on this machine");
    Flags show = on_model(command("show", show_command, "Describe a model, and where it would run"));
    show.text("--mmproj", "FILE", arguments.projector, "The vision tower, if it has a file of its own");
    add_quant_flags(show, arguments);
    add_engine_flags(show, arguments);
    on_model(command("rm", remove_command, "Delete a downloaded model"));
    add_bench_flags(on_model(command("bench", bench_command, "Measure prefill and decode speed")), arguments);
    tool("perplexity", declare_perplexity, "Score a text, or compare two models on it");
    tool("imatrix", declare_imatrix, "Gather an importance matrix for quantizing");
    tool("quantize", declare_quantize, "Write a model as a GGUF file of some type");
    add_logits_flags(on_model(command("logits", logits_command, "Write the logits for token ids")), arguments);
    on_model(command("tokenize", tokenize_command, "Turn standard input into a JSON array of ids"))
        .toggle("--bos", arguments.add_bos, "Add what raw text gets, such as BOS");
    Flags render = on_model(command("template", template_command, "Render a chat template over JSON variables"));
    render.footer("MODEL may also be a .jinja file. The variables come on standard input.");
    add_template_flag(render, arguments);
}

/// llama.cpp has long flags with one dash, which CLI11 would read as a short flag with its value attached. Those that
/// quern has get their own spelling, and the rest a second dash, so that they are refused by name.
std::vector<std::string> words_for_parser(int argc, char** argv) {
    const std::map<std::string, std::string> renamed{
        {"-sys", "--system"},          {"-ub", "--chunk"},        {"-np", "--parallel"},
        {"-no-cnv", "--raw"},          {"-mm", "--mmproj"},       {"-ctk", "--cache-type-k"},
        {"-ctv", "--cache-type-v"},    {"-dev", "--device"},      {"-ngl", "--n-gpu-layers"},
        {"-cmoe", "--cpu-moe"},        {"-ncmoe", "--n-cpu-moe"}, {"-ot", "--override-tensor"},
        {"-mg", "--main-gpu"},         {"-ts", "--tensor-split"}, {"-sm", "--split-mode"},
        {"-jf", "--json-schema-file"}, {"-rea", "--reasoning"},   {"-md", "--draft"}};
    const std::set<std::string> takes_any_text{"-r",        "--stop",   "--reverse-prompt", "-p",
                                               "--prompt",  "--system", "--system-prompt",  "--regex",
                                               "--grammar", "--query"};
    const auto is_long_flag = [](const std::string& word) {
        return word.size() > 2 && word[0] == '-' && word[1] != '-' &&
               word.find_first_not_of("-abcdefghijklmnopqrstuvwxyz") == std::string::npos;
    };
    std::vector<std::string> words(argv + 1, argv + argc);
    for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
        if (is_long_flag(*word)) *word = renamed.contains(*word) ? renamed.at(*word) : "-" + *word;
        if (takes_any_text.contains(*word) && word + 1 != words.end()) ++word;
    }
    join_adapter_values(words);
    if (!words.empty() && words.front() == "help") {
        words.erase(words.begin());
        words.emplace_back("--help");
    }
    return words;
}

}  // namespace

EngineOptions Arguments::engine_on_devices() const {
    EngineOptions options = engine;
    if (options.cluster == nullptr) options.devices = devices.choose();
    return options;
}

SamplingOptions SamplingFlags::applied_to(SamplingOptions options) const {
    options.temperature = temperature.value_or(options.temperature);
    options.top_k = top_k.value_or(options.top_k);
    options.top_p = top_p.value_or(options.top_p);
    options.min_p = min_p.value_or(options.min_p);
    options.repeat_penalty = repeat_penalty.value_or(options.repeat_penalty);
    options.frequency_penalty = frequency_penalty.value_or(options.frequency_penalty);
    options.presence_penalty = presence_penalty.value_or(options.presence_penalty);
    options.penalty_window = penalty_window.value_or(options.penalty_window);
    options.logit_bias = logit_bias;
    return options;
}

void add_template_flag(Flags& flags, Arguments& arguments) {
    flags.text("--chat-template,--chat-template-file", "T", arguments.chat_template, "A template's name, file or text");
}

void add_sampling_flags(Flags& flags, SamplingFlags& sampling) {
    flags.number("--temp,--temperature", sampling.temperature, 0.0F, 1000.0F, "Temperature; 0 is greedy");
    flags.add("-s,--seed", "N", "Seed (default, or -1: random)", [&](const std::string& text) {
        sampling.seed = parse_number<uint64_t>(text);
        if (!sampling.seed && text != "-1")
            throw WrongUsage(fmt::format("--seed takes a whole number, not '{}'", text));
    });
    // The commands' footers list these in less room.
    flags.number("--top-k", sampling.top_k, 0, kMostTokens, "").hidden();
    flags.number("--top-p", sampling.top_p, 0.0F, 1.0F, "").hidden();
    flags.number("--min-p", sampling.min_p, 0.0F, 1.0F, "").hidden();
    flags.number("--repeat-penalty", sampling.repeat_penalty, 0.001F, 1000.0F, "").hidden();
    flags.number("--frequency-penalty", sampling.frequency_penalty, -1000.0F, 1000.0F, "").hidden();
    flags.number("--presence-penalty", sampling.presence_penalty, -1000.0F, 1000.0F, "").hidden();
    flags.number("--repeat-last-n", sampling.penalty_window, -1, kMostTokens, "").hidden();
    flags
        .add("-l,--logit-bias", "", "",
             [&](const std::string& text) { sampling.logit_bias.push_back(parse_logit_bias(text)); })
        .hidden();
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

std::variant<Arguments, int> parse_arguments(int argc, char** argv) {
    Arguments arguments;
    arguments.engine.instruction_set = process_environment("QUERN_ISA").value_or("");

    Parser parser("quern runs language models on your own hardware.", kModelHelp);
    add_commands(parser, arguments);
    parser.add_query("--completion", {"bash", "zsh", "fish"},
                     [&](const std::string& shell) { return completion_for(shell, parser.summarize()); });
    parser.add_query("--man-page", {}, [&](const std::string& /*none*/) { return man_page(parser.summarize()); });
    const std::vector<std::string> words = words_for_parser(argc, argv);
    if (const std::optional<int> status = parser.parse(words)) return *status;
    arguments.can_use_ranks = std::set<std::string>{"run", "serve", "bench", "logits"}.contains(words.front());
    if (arguments.run.max_tokens == -1) arguments.run.max_tokens.reset();  // llama.cpp's "no limit"
    arguments.engine.quantizes_at_load = arguments.quant.mix.has_value();
    return arguments;
}

}  // namespace quern::cli
