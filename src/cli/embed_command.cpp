// Prints a line for each text: its embedding, or how well it answers a query.
#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "cli/commands.h"
#include "cli/open_model.h"
#include "cli/pooling_flag.h"
#include "cli/terminal.h"
#include "cli/text_input.h"
#include "engine/model_defaults.h"
#include "engine/pool_texts.h"
#include "engine/pooler.h"

namespace quern::cli {

namespace {

constexpr size_t kTextsAtOnce = 32;

struct EmbedFlags {
    std::vector<std::string> texts;
    std::optional<std::string> query;
    PoolingFlag pooling;
    std::optional<bool> normalizes;
    std::optional<int> dimensions;
    bool truncates = false;
};

std::vector<std::string> read_lines() {
    if (input_is_terminal()) fail("there is nothing to embed; give some TEXT, or pipe in one text on each line");
    std::istringstream input(read_piped_text());
    std::vector<std::string> lines;
    for (std::string line; std::getline(input, line);) lines.push_back(line);
    return lines;
}

void pool_each(Engine& engine, std::span<const PoolingInput> inputs, const PoolingQueue::Take& take) {
    for (PoolingQueue queue(engine, inputs, kTextsAtOnce); !queue.is_done();) queue.step(take);
}

void embed(const Arguments& arguments, const EmbedFlags& own) {
    const std::vector<std::string> texts = own.texts.empty() ? read_lines() : own.texts;
    const Checkpoint checkpoint = arguments.quant.apply(open_model(arguments.model));
    Model model = arguments.adapters.trace(checkpoint);
    model.add_features(/*keeps_logits=*/false);
    own.pooling.apply(model, arguments.model);
    const PoolingFormat format(checkpoint, load_tokenizer(checkpoint), model.pooling);
    if (!own.query) format.require_embeddings();
    EngineOptions options = arguments.engine_on_devices();
    options.sequences = static_cast<int>(std::min(texts.size() + 1, kTextsAtOnce));
    Engine engine(model, options);
    engine.require_features();
    if (own.dimensions > engine.feature_width())
        fail("--dimensions is {}, and this model gives {}; ask for fewer", *own.dimensions, engine.feature_width());

    const std::optional<int> limit = own.truncates ? std::optional(engine.context()) : std::nullopt;
    std::vector<PoolingInput> inputs;
    if (own.query) {
        inputs = format.for_ranking(*own.query, texts, limit);
    } else {
        for (const std::string& text : texts) inputs.push_back(format.of_text(text, limit));
    }
    // Before any work, so that a failure prints no part of the result.
    check_lengths(inputs, texts.size(), engine.context(),
                  own.truncates ? "raise -c" : "shorten it, or pass --truncate");

    if (own.query) {
        std::vector<std::vector<float>> pooled;
        pool_each(engine, inputs, [&](const std::vector<float>& one) { pooled.push_back(one); });
        for (const float score : format.scores(pooled)) print(fmt::format("{}\n", score));
        return;
    }
    const bool normalizes = own.normalizes.value_or(model.pooling.normalizes);
    pool_each(engine, inputs, [&](const std::vector<float>& pooled) {
        print(fmt::format("[{}]\n", fmt::join(finished_embedding(pooled, normalizes, own.dimensions), ", ")));
    });
}

}  // namespace

Command declare_embed(Flags& flags, Arguments& arguments) {
    const auto own = std::make_shared<EmbedFlags>();
    flags.positionals("TEXT", [&texts = own->texts](const std::string& text) { texts.push_back(text); });
    flags.text("--query", "TEXT", own->query, "Print each text's relevance to this instead");
    own->pooling.declare(flags);
    flags.choice("--normalize", {"on", "off"}, "To a length of 1 (default: the model's way)",
                 [&normalizes = own->normalizes](const std::string& text) { normalizes = text == "on"; });
    flags.number("--dimensions", own->dimensions, 1, kMostTokens, "Keep only the first N numbers");
    for (const char* name : {"--normalize", "--dimensions"}) flags.find(name).excludes("--query");
    flags.toggle("--truncate", own->truncates, "Cut a text that is too long");
    add_quant_flags(flags, arguments);
    add_engine_flags(flags, arguments);
    flags.footer("Without TEXT, each line of standard input is one. Each gives a line of output.");
    return [own](const Arguments& parsed) { embed(parsed, *own); };
}

}  // namespace quern::cli
