// Times prefill and decode through Generation, the path that `run` takes, sampling included.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "base/error.h"
#include "base/machine.h"
#include "cli/commands.h"
#include "cli/media.h"
#include "cli/open_model.h"
#include "cli/outputs.h"
#include "cli/stats.h"
#include "cli/terminal.h"
#include "engine/model_defaults.h"

namespace quern::cli {

namespace {

double seconds_for(const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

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
            const double seconds = seconds_for([&] {
                engine.run({{&sequence, image_tokens, Engine::Logits::None, images_}}, {});
            });
            if (i == 0 && !images_.empty()) image_seconds_ = seconds;  // the other sequences share the result
            std::vector<Token> tokens;
            append_random(tokens, depth);
            engine.run({{&sequence, tokens, Engine::Logits::None}}, {});
            sequence.snapshot();
        }
    }

    std::optional<double> image_seconds() const { return image_seconds_; }

    /// Tokens per second over all sequences, each reading `prompt` new tokens and sampling `generated`, from the depth.
    double measure(int prompt, int generated) {
        std::vector<Generation> generations;
        for (Sequence& sequence : sequences_) {
            const int kept = sequence.truncate(depth_);
            QUERN_ASSERT(kept == depth_);
            Request request{{sequence.tokens().begin(), sequence.tokens().end()}, generated, sampling_, {}, images_};
            append_random(request.prompt, prompt);
            generations.emplace_back(engine_, sequence, std::move(request));
        }
        const auto running = [](const Generation& generation) {
            return generation.status() == Generation::Status::Running;
        };
        const double seconds = seconds_for([&] {
            while (std::ranges::any_of(generations, running)) Generation::step(engine_, generations);
        });

        double computed = 0;
        for (const Sequence& sequence : sequences_) computed += sequence.length() - depth_;
        for (const Generation& generation : generations) stats_.add(generation);
        return computed / seconds;
    }

private:
    void append_random(std::vector<Token>& tokens, int count) {
        for (int i = 0; i < count; ++i) tokens.push_back(static_cast<Token>(random_() % engine_.vocabulary()));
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

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void report(const Arguments& arguments, const Engine& engine, std::optional<double> image_seconds,
            const std::vector<double>& prefill, const std::vector<double>& decode) {
    const Arguments::Bench& bench = arguments.bench;
    if (!arguments.json) {
        if (image_seconds) print(fmt::format("images  {:9.2f} s for {}\n", *image_seconds, arguments.images.size()));
        if (!prefill.empty())
            print(fmt::format("prefill {:9.2f} tokens/s over {} tokens\n", median(prefill), bench.prompt_tokens));
        if (!decode.empty())
            print(fmt::format("decode  {:9.2f} tokens/s over {} tokens\n", median(decode), bench.generated_tokens));
        print(fmt::format("memory  {:>9} at its peak, for {} of weights\n", format_bytes(peak_resident_bytes()),
                          format_bytes(engine.weight_bytes())));
        return;
    }
    const auto figure = [](const std::vector<double>& runs) {
        return runs.empty() ? "null" : fmt::format("{:.3f}", median(runs));
    };
    print(fmt::format(
        R"({{"prefill_tps": {}, "decode_tps": {}, "prompt_tokens": {}, "generated_tokens": {}, "depth": {}, )"
        R"("parallel": {}, "threads": {}, "prefill_runs": [{:.3f}], "decode_runs": [{:.3f}], )"
        R"("image_seconds": {}, "peak_memory_bytes": {}, "weight_bytes": {}}})"
        "\n",
        figure(prefill), figure(decode), bench.prompt_tokens, bench.generated_tokens, bench.depth,
        arguments.engine.sequences, engine.threads(), fmt::join(prefill, ", "), fmt::join(decode, ", "),
        image_seconds ? fmt::format("{:.3f}", *image_seconds) : "null", peak_resident_bytes(), engine.weight_bytes()));
}

}  // namespace

void bench_command(const Arguments& arguments) {
    const auto [prompt_tokens, generated_tokens, depth, runs] = arguments.bench;
    require_not_an_input(arguments.stats_path, arguments, arguments.model);
    Stats stats(arguments.stats_path);
    const Checkpoint checkpoint = arguments.random_weights ? open_random_model(arguments.model, arguments.random_type)
                                                           : open_with_projector(arguments);
    const int longest =
        static_cast<int>(arguments.images.size()) + depth + std::max({prompt_tokens, generated_tokens, 1});
    EngineOptions options = arguments.engine;
    if (options.context == 0) options.context = longest;
    if (options.context < longest)
        fail("the benchmark needs a context of {}, not {}; raise -c", longest, options.context);
    Engine engine(arguments.adapters.trace(checkpoint), options);

    Bench bench(engine, default_sampling(checkpoint), options.sequences, read_media(arguments, engine.senses()), depth,
                stats);
    const auto phase = [&, runs = runs](int prompt, int generated) {
        std::vector<double> speeds;
        if (prompt == 0 || generated == 0) return speeds;
        constexpr int kWarmUpTokens = 8;
        bench.measure(prompt, std::min(generated, kWarmUpTokens));
        for (int run = 0; run < runs; ++run) speeds.push_back(bench.measure(prompt, generated));
        return speeds;
    };
    const std::vector<double> prefill = phase(prompt_tokens, 1);
    const std::vector<double> decode = phase(1, generated_tokens);
    report(arguments, engine, bench.image_seconds(), prefill, decode);
    stats.write(engine);
}

}  // namespace quern::cli
