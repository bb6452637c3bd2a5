#include "cli/open_model.h"

#include <fmt/format.h>

#include "base/byte_size.h"
#include "checkpoint/random_weights.h"
#include "cli/input_files.h"
#include "cli/terminal.h"
#include "convert/as_gguf.h"
#include "engine/model_defaults.h"
#include "hub/hub.h"
#include "models/model.h"
#include "quantize/recipe.h"

namespace quern::cli {

namespace {

template <class Fetch>
std::filesystem::path with_progress(const std::string& model, Fetch fetch) {
    ProgressBar bar("Downloading");
    hub::Options options;
    options.check_family = check_family;
    options.on_progress = [&](const hub::Progress& progress) {
        bar.update(progress.done, progress.total);
        // Said at the end, so that a failed download leaves only its error.
        if (!notes_go_to_terminal() && progress.done == progress.total)
            note(fmt::format("Downloaded {} ({})", model, format_bytes(progress.total)));
    };
    return fetch(options);
}

std::filesystem::path locate(const std::string& model, hub::Need need) {
    return with_progress(model, [&](const hub::Options& options) { return hub::locate(model, need, options); });
}

}  // namespace

Checkpoint open_model(const std::string& model) { return Checkpoint::open(locate(model, hub::Need::Everything)); }

Checkpoint open_model_settings(const std::string& model) {
    return Checkpoint::open_settings(locate(model, hub::Need::NoWeights));
}

Checkpoint open_as_stored(const Arguments& arguments) {
    Checkpoint checkpoint = open_model(arguments.model);
    require_not_an_input(arguments.stats_path, arguments, checkpoint.path);
    hub::add_projector(checkpoint, arguments.model, arguments.projector);
    return checkpoint;
}

Checkpoint open_as_run(const Arguments& arguments) { return arguments.quant.apply(open_as_stored(arguments)); }

Checkpoint open_random_model(const std::string& model, const RandomTypes& types) {
    Checkpoint checkpoint = with_random_weights(locate(model, hub::Need::NoWeights), types.type);
    if (!types.mix) return checkpoint;
    if (checkpoint.format == Checkpoint::Format::Gguf)
        fail("random weights in a mix need a config.json, not a GGUF file; give --quant one type, such as Q4_K");
    checkpoint = as_gguf(checkpoint);
    std::map<std::string, TensorType> chosen;
    for (const auto& [name, choice] : choose_types(checkpoint, {*types.mix})) chosen[name] = choice.type;
    give_random_weights(checkpoint, chosen);
    return checkpoint;
}

std::filesystem::path update_model(const std::string& model) {
    return with_progress(model, [&](const hub::Options& options) { return hub::pull(model, options); });
}

void note_unapplied_settings(const Checkpoint& checkpoint) {
    if (const auto names = unapplied_generation_settings(checkpoint); !names.empty())
        note(fmt::format("quern: this model's generation settings {} are not applied", fmt::join(names, ", ")));
}

}  // namespace quern::cli
