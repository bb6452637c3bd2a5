#include <memory>
#include <set>
#include <sstream>

#include "base/ascii.h"
#include "base/byte_size.h"
#include "base/environment.h"
#include "base/machine.h"
#include "checkpoint/content_digest.h"
#include "cli/commands.h"
#include "cli/input_files.h"
#include "cli/open_model.h"
#include "cli/plan_text.h"
#include "cli/pooling_flag.h"
#include "cli/stats.h"
#include "cli/terminal.h"
#include "cli/text_input.h"
#include "scheduler/share_gpus.h"
#include "server/server.h"

namespace quern::cli {

namespace {

namespace fs = std::filesystem;

constexpr int kServedSnapshots = 16;
constexpr double kUsualIdleSeconds = 300;

struct ServeFlags {
    std::vector<std::string> models;
    std::vector<std::string> aliases;
    std::string host = "127.0.0.1";
    int port = 8080;
    std::string api_key_file;
    std::optional<double> idle_seconds;
    bool has_loose_tools = false;
    bool loras_start_off = false;
    PoolingFlag pooling;
    server::ServerOptions options;
};

Flag add_seconds(Flags& flags, const std::string& name, server::Clock::duration& target) {
    return flags.add(name, "SECONDS", "", [name, &target](const std::string& text) {
        const std::optional<double> seconds = parse_number<double>(text);
        if (!seconds || !(*seconds >= 0.001 && *seconds <= 1e6))
            throw WrongUsage(fmt::format("{} takes seconds from 0.001 to 1000000, not '{}'", name, text));
        target = std::chrono::duration_cast<server::Clock::duration>(std::chrono::duration<double>(*seconds));
    });
}

/// Commas separate several, and the flag may be repeated.
Flag add_list(Flags& flags, const std::string& names, const std::string& value_name, std::vector<std::string>& target,
              const std::string& help) {
    return flags.add(names, value_name, help, [names, &target](const std::string& text) {
        for (const std::string& item : parse_list(text)) {
            if (item.empty()) throw WrongUsage(fmt::format("{} takes some text", names));
            target.push_back(item);
        }
    });
}

std::vector<std::string> read_api_keys(const std::string& path) {
    std::vector<std::string> keys;
    std::istringstream lines(read_text_file(path));
    for (std::string line; std::getline(lines, line);) {
        if (!trimmed(line).empty()) keys.emplace_back(trimmed(line));
    }
    if (keys.empty()) fail("{} holds no API key; write one on each line", path);
    return keys;
}

/// A path is known by its last part.
std::string name_for(const std::string& model) {
    if (std::error_code ignored; !fs::exists(model, ignored)) return model;
    fs::path path = fs::absolute(model).lexically_normal();
    if (!path.has_filename()) path = path.parent_path();
    return path.extension() == ".gguf" ? path.stem() : path.filename();
}

std::vector<std::string> choose_names(const ServeFlags& serve) {
    if (serve.aliases.size() > serve.models.size())
        fail("--alias gives {} names for {} models; give one for each", serve.aliases.size(), serve.models.size());
    std::vector<std::string> names = serve.aliases;
    while (names.size() < serve.models.size()) names.push_back(name_for(serve.models[names.size()]));
    std::set<std::string> seen;
    for (const std::string& name : names) {
        if (!seen.insert(ascii_lower(name)).second)
            fail("two models are named {}; name them with --alias", quote(name));
    }
    return names;
}

/// The models as they will run, all traced before any is planned, since they share the GPUs.
struct OpenModels {
    void add(const Arguments& arguments, bool saves_state) {
        Checkpoint stored = open_as_stored(arguments);
        contents.push_back(saves_state ? content_of(content_digest(stored), arguments) : Digest());
        checkpoints.push_back(arguments.quant.apply(std::move(stored)));
        note_unapplied_settings(checkpoints.back());
        traced.push_back(arguments.adapters.trace(checkpoints.back()));
        drafts.push_back(arguments.draft.apply(traced.back(), checkpoints.back()));
        traced.back().add_features(/*keeps_logits=*/true);
    }

    std::vector<Checkpoint> checkpoints;
    std::vector<Digest> contents;
    std::vector<Model> traced;
    std::vector<DraftOptions> drafts;
};

server::ServedModel make_served(const Arguments& arguments, const std::string& name, const Checkpoint& checkpoint,
                                std::shared_ptr<const LoadableModel> loadable) {
    server::ServedModel model(checkpoint, std::move(loadable), arguments.chat_template);
    model.name = name;
    model.given_name = arguments.model;
    model.sampling = arguments.run.sampling.applied_to(model.sampling);
    model.seed = arguments.run.sampling.seed;
    model.max_tokens = arguments.run.max_tokens;
    model.reasoning = arguments.run.reasoning;
    for (const AdapterFlags::File& lora : arguments.adapters.loras) model.lora_files.push_back(lora.path);
    const bool generates = model.plan().vocabulary() > 0;
    if (generates) const Sampler refuses_bad_defaults(model.sampling, model.plan().vocabulary());

    const char* cut = model.plan().has_fixed_state() ? " (all that fits)" : " (all that fits in the memory budget)";
    note(fmt::format("{}: {}, context {}{}{}{}", name, format_bytes(model.plan().weight_bytes()),
                     model.plan().context(), model.plan().memory_limits_context() ? cut : "",
                     model.plan().fit() ? ", on " + devices_of(model.plan()) : "",
                     model.chat || !generates ? "" : ", no chat template"));
    if (model.plan().expert_cache_bytes() > 0) note(describe_expert_cache(model.plan()));
    note_ranks(model.plan());
    return model;
}

std::vector<server::ServedModel> open_served(Arguments arguments, const ServeFlags& serve,
                                             const std::vector<std::string>& names) {
    OpenModels open;
    for (const std::string& model : serve.models) {
        arguments.model = model;
        open.add(arguments, !serve.options.scheduler.cache_folder.empty());
        serve.pooling.apply(open.traced.back(), model);
    }
    // Of several models, each that generates drafts alike, and that takes room on a GPU.
    for (const DraftOptions& draft : open.drafts) arguments.engine.draft.looks_up |= draft.looks_up;
    std::vector<EngineOptions> options = share_gpus(open.traced, arguments.engine);
    std::vector<server::ServedModel> models;
    for (size_t i = 0; i < names.size(); ++i) {
        arguments.model = serve.models[i];
        options[i].draft = open.drafts[i];
        models.push_back(make_served(
            arguments, names[i], open.checkpoints[i],
            std::make_shared<const LoadableModel>(std::move(open.traced[i]), options[i], open.contents[i])));
        models.back().has_strict_tools = !serve.has_loose_tools;
    }
    return models;
}

server::ServerOptions complete_options(const ServeFlags& serve, size_t memory) {
    server::ServerOptions options = serve.options;
    options.note = note;
    SchedulerOptions& scheduler = options.scheduler;
    scheduler.warn = [](const std::string& message) { note("quern: " + message); };
    scheduler.memory = memory > 0 ? memory : usual_memory_budget();
    const double idle_seconds = serve.idle_seconds.value_or(serve.models.size() > 1 ? kUsualIdleSeconds : -1);
    if (idle_seconds >= 0) scheduler.idle_time = std::chrono::duration<double>(idle_seconds);

    std::vector<std::string>& keys = options.access.api_keys;
    if (!serve.api_key_file.empty()) std::ranges::copy(read_api_keys(serve.api_key_file), std::back_inserter(keys));
    if (const auto key = process_environment("QUERN_API_KEY"); key && keys.empty()) keys.push_back(*key);
    return options;
}

void serve_models(Arguments arguments, const ServeFlags& serve) {
    const AdapterFlags& adapters = arguments.adapters;
    const bool changes_model = !adapters.loras.empty() || !adapters.control_vectors.empty() ||
                               !arguments.projector.empty() || !arguments.quant.imatrix.empty() ||
                               arguments.draft.names_model();
    if (changes_model && serve.models.size() > 1)
        fail(
            "--lora, --control-vector, --mmproj, --imatrix and a draft model fit one model only; serve that model by "
            "itself");
    if (arguments.engine.cluster != nullptr && serve.models.size() > 1)
        fail("several ranks serve one model only; start a job for each");
    const std::vector<std::string> names = choose_names(serve);
    const server::ServerOptions options = complete_options(serve, arguments.engine.memory);
    server::Listener listener(serve.host, serve.port);

    arguments.engine = arguments.engine_on_devices();
    arguments.engine.devices.shared_contexts = options.scheduler.parallel;
    arguments.engine.memory = options.scheduler.memory;
    arguments.engine.shares_budget = serve.models.size() > 1;
    arguments.engine.snapshots = kServedSnapshots;
    for (AdapterFlags::File& lora : arguments.adapters.loras) lora.strength = serve.loras_start_off ? 0 : lora.strength;
    const std::vector<server::ServedModel> models = open_served(arguments, serve, names);
    note(fmt::format("Memory budget {}, {} threads", format_bytes(options.scheduler.memory),
                     models[0].plan().threads()));
    if (!listener.is_loopback() && options.access.api_keys.empty())
        note("quern: anyone who can reach this port can use it; set --api-key");
    Stats stats(arguments.stats_path);
    const SchedulerStatus status = server::serve(std::move(listener), models, options);
    for (const SchedulerStatus::Model& model : status.models)
        stats.add(model.prompt_tokens, model.cached_tokens, model.output_tokens,
                  {model.drafted_tokens, model.accepted_tokens});
    stats.write(models[0].plan());
}

}  // namespace

Command declare_serve(Flags& flags, Arguments& arguments) {
    const auto serve = std::make_shared<ServeFlags>();
    server::ServerOptions& options = serve->options;
    const auto add_model = [&models = serve->models, &arguments](const std::string& text) {
        models.push_back(text);
        arguments.model = models.front();
    };
    flags.positionals("MODEL", add_model).required();
    flags.text("--host", "H", serve->host, "Address to listen on (default: 127.0.0.1)");
    flags.number("--port", serve->port, 0, 65535, "Port (default: 8080)");
    add_list(flags, "--api-key", "KEY", options.access.api_keys, "Require this key; also $QUERN_API_KEY");
    flags.text("--cache-dir", "DIR", options.scheduler.cache_folder, "Keep state there across restarts");
    flags.number("--parallel", options.scheduler.parallel, 1, 128, "Most requests computed at once (default: 32)");

    // The footer lists these in less room.
    flags.text("--api-key-file", "", serve->api_key_file, "").hidden();
    add_list(flags, "--allow-host", "", options.access.hosts, "").hidden();
    add_list(flags, "--allow-origin", "", options.access.origins, "").hidden();
    add_list(flags, "-a,--alias", "", serve->aliases, "").hidden();
    add_size_flag(flags, "--cache-dir-size", options.scheduler.cache_folder_bytes, "").hidden();
    add_size_flag(flags, "--max-body", options.limits.body_bytes, "").hidden();
    add_seconds(flags, "--timeout", options.limits.timeout).hidden();
    add_seconds(flags, "--ping-interval", options.keep_alive_interval).hidden();
    flags.number("--queue", options.scheduler.queue, 0, 1 << 20, "").hidden();
    flags.number("--stream-chunk", options.scheduler.chunk_beside_streams, 1, 1 << 16, "").hidden();
    flags.number("--unload-after,--sleep-idle-seconds", serve->idle_seconds, -1.0, 1e8, "").hidden();
    flags.toggle("-v,--verbose", options.notes_requests, "").hidden();
    flags.toggle("--loose-tools", serve->has_loose_tools, "").hidden();
    flags.toggle("--lora-init-without-apply", serve->loras_start_off, "").hidden();
    add_stats_flag(flags, arguments).hidden();
    flags.text("--mmproj", "", arguments.projector, "").hidden();
    flags.number("-n,--predict,--n-predict", arguments.run.max_tokens, -1, kMostTokens, "").hidden();
    // llama-server's switches for what quern always does.
    flags.ignore("--jinja,--metrics,--cont-batching,--embedding,--embeddings,--rerank,--reranking");
    serve->pooling.declare(flags).hidden();
    add_template_flag(flags, arguments);
    arguments.run.sampling.declare(flags);
    add_reasoning_flags(flags, arguments.run.reasoning);
    add_quant_flags(flags, arguments);
    for (const char* name : {"--temp", "--seed", "--quant"}) flags.find(name).hidden();
    add_engine_flags(flags, arguments);
    flags.find("--memory").help("Budget for weights and state (default: 85%)").shown();
    flags.footer(
        "Also --alias NAME, --allow-host NAME, --allow-origin URL, --api-key-file FILE,\n"
        "--cache-dir-size SIZE, --max-body SIZE, --queue N, --stream-chunk N, --verbose,\n"
        "--timeout S, --ping-interval S, --unload-after S, --loose-tools, --pooling HOW,\n"
        "and run's -n, --draft, --mlock, --quant, --stats, reasoning and sampling flags.");
    return [serve](const Arguments& parsed) { serve_models(parsed, *serve); };
}

}  // namespace quern::cli
