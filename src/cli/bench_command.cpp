// Times prefill and decode through Generation, the path that `run` takes, sampling included.
#include <sys/resource.h>

#include <algorithm>
#include <random>

#include "backend/mpi/cluster.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/stopwatch.h"
#include "cli/bench_report.h"
#include "cli/commands.h"
#include "cli/input_files.h"
#include "cli/media.h"
#include "cli/open_model.h"
#include "cli/stats.h"
#include "cli/terminal.h"
#include "engine/model_defaults.h"

namespace quern::cli {

namespace {

class Bench {
public:
    /// Each sequence starts with the images, and then `depth` tokens.
    Bench(Engine& engine, SamplingOptions sampling, int sequences, std::vector<SharedPatches> images, int depth,
          Stats& stats)
        : engine_(engine),
          sampling_(std::move(sampling)),
          images_(std::move(images)),
          depth_(depth + static_cast<int>(images_.size())),
          stats_(stats) {
        const std::vector<Token> image_tokens(images_.size(),
                                              images_.empty() ? 0 : engine.senses().require_vision().token);
        for (int i = 0; i < sequences; ++i) {
            Sequence& sequence = sequences_.emplace_back(engine.new_sequence());
            const Stopwatch watch;
            engine.run({{&sequence, image_tokens, Engine::Logits::None, images_}}, {});
            if (i == 0 && !images_.empty()) image_seconds_ = watch.seconds();  // the other sequences share the result
            std::vector<Token> tokens;
            append_random(tokens, depth);
            engine.run({{&sequence, tokens, Engine::Logits::None}}, {});
            sequence.snapshot();
        }
    }

    std::optional<double> image_seconds() const { return image_seconds_; }

    /// Adds a run to the phase. From the depth, each sequence reads `prompt` new tokens and samples `generated`.
    void measure(int prompt, int generated, BenchPhase& phase) {
        std::vector<Generation> generations;
        for (Sequence& sequence : sequences_) {
            const int kept = sequence.truncate(depth_);
            QUERN_ASSERT(kept == depth_);
            Request request{{sequence.tokens().begin(), sequence.tokens().end()}, generated, sampling_, {}, images_};
            append_random(request.prompt, prompt);
            request.pools = engine_.vocabulary() == 0;
            generations.emplace_back(engine_, sequence, std::move(request));
        }
        const auto running = [](const Generation& generation) {
            return generation.status() == Generation::Status::Running;
        };
        const Stopwatch watch;
        for (; std::ranges::any_of(generations, running); ++phase.steps) Generation::step(engine_, generations);
        const double seconds = watch.seconds();

        double computed = 0;
        for (const Generation& generation : generations) {
            // The last token of a reply is sampled, and never computed.
            computed += generation.prompt_tokens() + std::max<int>(std::ssize(generation.output()) - 1, 0) - depth_;
            stats_.add(generation);
            phase.drafts += generation.draft_counts;
        }
        phase.speeds.push_back(computed / seconds);
        phase.seconds += seconds;
        phase.tokens += computed;
    }

private:
    void append_random(std::vector<Token>& tokens, int count) {
        const int choices = engine_.vocabulary() > 0 ? engine_.vocabulary() : engine_.input_tokens();
        for (int i = 0; i < count; ++i) tokens.push_back(static_cast<Token>(random_() % choices));
    }

    Engine& engine_;
    SamplingOptions sampling_;
    std::vector<SharedPatches> images_;
    std::optional<double> image_seconds_;
    int depth_;
    Stats& stats_;
    std::vector<Sequence> sequences_;
    std::minstd_rand random_;
};

/// A quarter of what the process may hold without swapping, since it may share that limit with others.
size_t spare_memory() {
    double limit = std::min(memory_limit(), cgroup_memory_limit().value_or(memory_limit()));
    for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
        if (rlimit own{}; ::getrlimit(resource, &own) == 0) limit = std::min(limit, static_cast<double>(own.rlim_cur));
    }
    return static_cast<size_t>(limit / 4);
}

std::vector<mpi::RankUsage> usage_of(mpi::Cluster* cluster) {
    return cluster != nullptr ? cluster->usage() : std::vector<mpi::RankUsage>();
}

mpi::Traffic traffic_since(std::span<const mpi::RankUsage> before, mpi::Cluster* cluster) {
    mpi::Traffic traffic;
    for (size_t rank = 0; const mpi::RankUsage& usage : usage_of(cluster)) {
        traffic.messages += usage.sent.messages - before[rank].sent.messages;
        traffic.bytes += usage.sent.bytes - before[rank++].sent.bytes;
    }
    return traffic;
}

/// All but the ceilings.
BenchReport time_model(const Arguments& arguments, const BenchFlags& work) {
    require_not_an_input(arguments.stats_path, arguments, arguments.model);
    Stats stats(arguments.stats_path);
    const Checkpoint checkpoint = arguments.random_weights
                                      ? open_random_model(arguments.model, arguments.random_weights_as)
                                      : open_as_run(arguments);
    const int longest = static_cast<int>(arguments.images.size()) + work.depth +
                        std::max({work.prompt_tokens, work.generated_tokens, 1});
    if (work.profile && arguments.engine.cluster != nullptr) fail("--profile times one process; leave out --split");
    if (work.profile) arguments.devices.require_cpu("--profile");
    EngineOptions options = work.profile ? arguments.engine : arguments.engine_on_devices();
    if (options.context == 0) options.context = longest;
    if (options.context < longest)
        fail("the benchmark needs a context of {}, not {}; raise -c", longest, options.context);
    OpMeter meter(options.kv_type, work.profile);
    options.step_watcher = &meter;
    Engine engine = [&] {
        Model model = arguments.adapters.trace(checkpoint);
        if (arguments.draft.is_given) options.draft = arguments.draft.apply(model, checkpoint);
        return Engine(model, options);
    }();
    if (engine.context() < longest)
        fail("the benchmark needs a context of {}, and there is room for {}; raise --memory", longest,
             engine.context());
    StateAmount state;
    for (int sequence = 0; sequence < options.sequences; ++sequence) state += engine.state_for(longest);
    if (!engine.has_fixed_state() && engine.budget() > 0 && !engine.has_room(state))
        fail("{} sequences of {} tokens do not fit; raise --memory, or lower --parallel", options.sequences, longest);
    if (work.depth > 0 && (engine.reads_whole_texts() || engine.senses().source))
        fail("an encoder reads each text afresh, so it has no depth; leave out -d");

    Bench bench(engine, default_sampling(checkpoint), options.sequences, read_media(arguments, engine.senses()),
                work.depth, stats);
    const auto time_phase = [&](int prompt, int generated) {
        BenchPhase phase;
        if (prompt == 0 || generated == 0) return phase;
        constexpr int kWarmUpTokens = 8;
        BenchPhase warm_up;
        bench.measure(prompt, std::min(generated, kWarmUpTokens), warm_up);
        meter.take();
        const ExpertCounts before = engine.expert_counts();
        const std::vector<mpi::RankUsage> usage_before = usage_of(options.cluster);
        for (int run = 0; run < work.runs; ++run) bench.measure(prompt, generated, phase);
        phase.traffic = traffic_since(usage_before, options.cluster);
        phase.expert_uses = engine.expert_counts().uses - before.uses;
        phase.expert_reads = engine.expert_counts().reads - before.reads;
        phase.ops = meter.take();
        return phase;
    };
    BenchReport report{.asked = work,
                       .prefill = time_phase(work.prompt_tokens, 1),
                       .decode = time_phase(1, engine.vocabulary() > 0 ? work.generated_tokens : 0),
                       .image_seconds = bench.image_seconds(),
                       .threads = engine.threads(),
                       .placement = engine.fit() ? engine.fit()->placement : Placement(),
                       .weight_bytes = engine.weight_bytes(),
                       .peak_bytes = peak_resident_bytes()};
    for (const mpi::RankUsage& usage : usage_of(options.cluster)) report.peak_bytes_by_rank.push_back(usage.peak_bytes);
    stats.write(engine);
    return report;
}

void bench(const Arguments& arguments, const BenchFlags& own) {
    BenchReport report = time_model(arguments, own);
    // The model is unloaded by now, so the ceilings have its memory and its cores, and are no part of its peak.
    const Placement& placement = report.placement;
    const bool has_ceilings = !own.without_ceilings && arguments.engine.cluster == nullptr;
    if (has_ceilings && placement.uses_gpu()) {
        report.gpu_ceilings = cuda::measure_gpu_ceilings(placement.gpu(std::ranges::max(placement.devices)));
    } else if (has_ceilings) {
        report.ceilings = measure_cpu_ceilings(report.threads, arguments.engine.instruction_set, spare_memory());
    }
    print(arguments.json ? bench_json(report, arguments) : bench_text(report, arguments));
}

}  // namespace

Command declare_bench(Flags& flags, Arguments& arguments) {
    const auto own = std::make_shared<BenchFlags>();
    flags.number("-p,--n-prompt", own->prompt_tokens, 0, kMostTokens, "Prompt tokens to time (default: 512)");
    flags.number("-n,--n-gen", own->generated_tokens, 0, kMostTokens, "Generated tokens to time (default: 128)");
    flags.number("-d,--n-depth,--depth", own->depth, 0, kMostTokens, "Tokens already in the context (default: 0)");
    flags.number("--parallel", arguments.engine.sequences, 1, 1024, "Sequences at once (default: 1)");
    flags.number("-r,--repetitions,--runs", own->runs, 1, 1000, "Timed runs, after one warm-up (default: 5)");
    flags.toggle("--profile", own->profile, "Time each op too (--no-ceilings saves a second)");
    flags.toggle("--no-ceilings", own->without_ceilings, "").hidden();
    flags.toggle("--json", arguments.json, "Print one JSON object");
    flags.toggle("--random-weights", arguments.random_weights, "Make up the weights; MODEL may be a config.json");
    add_quant_flags(flags, arguments);
    add_media_flags(flags, arguments);
    flags.find("--mmproj").excludes("--random-weights");
    add_engine_flags(flags, arguments);
    add_stats_flag(flags, arguments).hidden();
    flags.find("--json").help("One JSON object; also --stats, --draft, --memory");
    return [own](const Arguments& parsed) { bench(parsed, *own); };
}

}  // namespace quern::cli
