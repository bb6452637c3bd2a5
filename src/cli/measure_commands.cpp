// Commands that run a model over a text file.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/input_files.h"
#include "cli/open_model.h"
#include "cli/terminal.h"
#include "cli/text_input.h"
#include "convert/as_gguf.h"
#include "engine/model_defaults.h"
#include "measure/gather_importance.h"
#include "measure/perplexity.h"

namespace quern::cli {

namespace {

constexpr int kDefaultChunk = 512;

struct TextFlags {
    void declare(Flags& flags, Arguments& arguments) {
        flags.text("-f,--file", "FILE", path, "The text");
        flags.number("--chunks", most_chunks, -1, kMostTokens, "Most chunks to use (default: all)");
        add_engine_flags(flags, arguments);
        flags.find("-c").help("Tokens in a chunk (default: 512)");
    }

    TextChunks cut(const std::string& text, const Checkpoint& checkpoint, int size) const {
        return {load_tokenizer(checkpoint), text, path, size,
                most_chunks > 0 ? std::optional(most_chunks) : std::nullopt};
    }

    std::string path;
    int most_chunks = 0;
};

EngineOptions options_for_chunks(const Arguments& arguments) {
    EngineOptions options = arguments.engine;
    if (options.context == 0) options.context = kDefaultChunk;
    return options;
}

/// On a terminal, keeps a count on one line, which whatever is printed next writes over.
std::function<void(int)> progress_over(const TextChunks& chunks) {
    return [count = chunks.count()](int done) {
        if (!notes_go_to_terminal()) return;
        const std::string line = done < count ? fmt::format("Chunk {} of {}", done, count) : "";
        std::fputs(fmt::format("\x1b[K{}\r", line).c_str(), stderr);
    };
}

struct PerplexityFlags {
    TextFlags text;
    std::string reference;
};

/// One line of the report.
struct Figure {
    std::string_view key;
    std::string_view label;
    double value;
    std::optional<double> standard_error{};
};

std::vector<Figure> figures_of(const Scores& scores) {
    const auto perplexity = [](std::string_view key, std::string_view label, const Sample& surprise) {
        const double value = std::exp(surprise.mean());
        return Figure{key, label, value, value * surprise.standard_error()};
    };
    const Figure own = perplexity("perplexity", "perplexity", scores.surprise);
    const Sample& divergence = scores.divergence;
    if (divergence.size() == 0) return {own};
    return {own,
            perplexity("reference_perplexity", "the reference's", scores.reference_surprise),
            {"kl", "KL divergence", divergence.mean(), divergence.standard_error()},
            {"kl_median", "  median", divergence.quantile(0.5)},
            {"kl_p90", "  90th percentile", divergence.quantile(0.9)},
            {"kl_p99", "  99th percentile", divergence.quantile(0.99)},
            {"kl_max", "  largest", divergence.quantile(1)},
            {"same_top", "same top token", scores.same_top.mean(), scores.same_top.standard_error()}};
}

std::string as_text(const Scores& scores, const TextChunks& chunks) {
    std::string text =
        fmt::format("{:<19}{}, in {} x {}\n", "scored tokens", scores.surprise.size(), chunks.count(), chunks.size());
    for (const auto& [key, label, value, error] : figures_of(scores))
        text += fmt::format("{:<19}{:.6g}{}\n", label, value, error ? fmt::format(" +/- {:.3g}", *error) : "");
    return text;
}

std::string as_json(const Scores& scores, const TextChunks& chunks) {
    const auto number = [](double value) { return std::isfinite(value) ? fmt::format("{:.9g}", value) : "null"; };
    std::string text = fmt::format(R"({{"scored_tokens": {}, "chunks": {}, "chunk_size": {})", scores.surprise.size(),
                                   chunks.count(), chunks.size());
    for (const auto& [key, label, value, error] : figures_of(scores)) {
        text += fmt::format(R"(, "{}": {})", key, number(value));
        if (error) text += fmt::format(R"(, "{}_error": {})", key, number(*error));
    }
    return text + "}\n";
}

void measure_perplexity(const Arguments& arguments, const PerplexityFlags& own) {
    EngineOptions options = options_for_chunks(arguments);
    if (options.context < kLeastScoredChunk)
        fail("a chunk of {} has no token to score; give -c at least {}", options.context, kLeastScoredChunk);
    const std::string text = read_text_file(own.text.path);
    const Checkpoint checkpoint = arguments.quant.apply(open_model(arguments.model));
    const TextChunks chunks = own.text.cut(text, checkpoint, options.context);

    std::optional<Engine> reference;
    if (!own.reference.empty()) {
        const Checkpoint exact = open_model(own.reference);
        if (own.text.cut(text, exact, options.context) != chunks)
            fail("the model and the reference turn the text into different tokens; compare two forms of one model");
        EngineOptions exact_options;
        exact_options.threads = options.threads;
        exact_options.context = options.context;
        exact_options.batch = options.batch;
        exact_options.instruction_set = options.instruction_set;
        exact_options.kv_type = TensorType::F32;
        reference.emplace(Model::trace(exact), exact_options);
    }
    options.devices = arguments.devices.choose();
    Engine engine(arguments.adapters.trace(checkpoint), options);
    engine.require_logits(/*allows_source=*/false);
    if (reference) reference->require_logits(/*allows_source=*/false);
    const Scores scores = score_text(engine, reference ? &*reference : nullptr, chunks, options, progress_over(chunks));
    print(arguments.json ? as_json(scores, chunks) : as_text(scores, chunks));
}

struct ImatrixFlags {
    TextFlags text;
    std::string output;
    Importance::Format format = Importance::Format::Gguf;
    std::vector<std::string> earlier;
    bool with_head = false;
};

void warn_of_unused_experts(const Importance& importance) {
    for (const auto& [name, entry] : importance.entries) {
        if (const auto unused = std::ranges::count(entry.counts, 0); unused > 0) {
            note(fmt::format("quern: no token used {} of the {} experts in {}; use more text, or more varied text",
                             unused, entry.counts.size(), quote(name)));
        }
    }
}

void make_imatrix(const Arguments& arguments, const ImatrixFlags& own) {
    if (own.text.path.empty() && own.earlier.empty())
        fail("there is nothing to measure; give -f FILE or --in-file FILE");
    // Refuses a bad path before the work. A pipe would take this for the whole of its input.
    if (!std::filesystem::is_fifo(own.output)) const AtomicFile trial(own.output);
    require_not_an_input(own.output, arguments, arguments.model);
    Importance importance;
    for (const std::string& path : own.earlier) importance.merge(Importance::read(path));
    if (!own.text.path.empty()) {
        const Checkpoint checkpoint = as_gguf(open_model(arguments.model));  // whose names the format uses
        require_not_an_input(own.output, arguments, checkpoint.path, {own.text.path});
        arguments.devices.require_cpu("imatrix");
        const EngineOptions options = options_for_chunks(arguments);
        const TextChunks chunks = own.text.cut(read_text_file(own.text.path), checkpoint, options.context);
        Importance gathered = gather_importance(arguments.adapters.trace(checkpoint), options, chunks,
                                                own.with_head ? Head::Included : Head::LeftOut, progress_over(chunks));
        // An adapter's own matrices are not the model's.
        std::erase_if(gathered.entries, [&](const auto& entry) { return !checkpoint.tensors.contains(entry.first); });
        gathered.datasets = {own.text.path};
        importance.merge(gathered);
    }
    importance.write(own.output, own.format);
    warn_of_unused_experts(importance);
}

}  // namespace

Command declare_perplexity(Flags& flags, Arguments& arguments) {
    const auto own = std::make_shared<PerplexityFlags>();
    flags.text("--against", "MODEL", own->reference, "Also compare with this reference");
    flags.toggle("--json", arguments.json, "Print one JSON object");
    add_quant_flags(flags, arguments);
    own->text.declare(flags, arguments);
    flags.find("-f").required();
    return [own](const Arguments& parsed) { measure_perplexity(parsed, *own); };
}

Command declare_imatrix(Flags& flags, Arguments& arguments) {
    const auto own = std::make_shared<ImatrixFlags>();
    flags.text("-o,--output,--output-file", "FILE", own->output, "The importance matrix").required();
    flags.choice("--output-format", {"gguf", "dat"}, "dat is for ik_llama.cpp (default: gguf)",
                 [own](const std::string& name) {
                     own->format = name == "dat" ? Importance::Format::Dat : Importance::Format::Gguf;
                 });
    flags.add("--in-file", "FILE", "An earlier matrix to add; may be repeated",
              [own](const std::string& path) { own->earlier.push_back(path); });
    flags.toggle("--process-output", own->with_head, "Include the output head");
    own->text.declare(flags, arguments);
    return [own](const Arguments& parsed) { make_imatrix(parsed, *own); };
}

}  // namespace quern::cli
