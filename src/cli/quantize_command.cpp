#include <fmt/format.h>

#include <csignal>

#include "base/byte_size.h"
#include "base/machine.h"
#include "base/signals.h"
#include "cli/commands.h"
#include "cli/input_files.h"
#include "cli/open_model.h"
#include "cli/terminal.h"
#include "convert/as_gguf.h"
#include "convert/text_settings.h"
#include "quant/encode.h"
#include "quantize/quantized.h"
#include "quantize/write_model.h"

namespace quern::cli {

namespace {

namespace fs = std::filesystem;

using Deviations = std::map<std::string, Deviation>;

struct QuantizeFlags {
    std::string output;
    QuantFlags quant;
    Recipe recipe{};
    bool dry_run = false;
    bool report = false;
};

TensorType parse_type(std::string_view flag, std::string_view text) {
    const std::optional<TensorType> type = parse_type_name(text);
    if (type && can_encode(*type)) return *type;
    throw WrongUsage(fmt::format("{} takes one of {}, not '{}'", flag, encodable_type_names(), text));
}

Recipe::Override parse_override(const std::string& text) {
    const size_t sign = text.rfind('=');
    if (sign == 0 || sign == std::string::npos)
        throw WrongUsage(fmt::format("--tensor-type takes PATTERN=TYPE, not '{}'", text));
    return {text.substr(0, sign), parse_type("--tensor-type", text.substr(sign + 1))};
}

/// Adds what a folder keeps in its other files, and returns warnings.
std::vector<std::string> make_self_contained(Checkpoint& gguf, const Model& model, const std::string& name) {
    if (!fs::is_directory(gguf.path)) return {};
    gguf.settings.set("general.name",
                      (fs::is_directory(name) ? fs::canonical(name) : fs::path(name)).filename().string());
    std::vector<std::string> warnings = add_text_settings(gguf, model);
    if (const std::vector<std::string> keys = own_keys(gguf.settings); !keys.empty()) {
        warnings.push_back(fmt::format(
            "GGUF has no key for some of this model's settings, so other engines will not run it the same: {}",
            fmt::join(keys, ", ")));
    }
    return warnings;
}

Deviations write_with_progress(const Checkpoint& model, const std::string& path, WriteOptions options) {
    const DeferredSignals interrupt({SIGINT});
    ProgressBar bar("Quantizing");
    options.on_progress = [&](uint64_t done, uint64_t total) {
        if (interrupt.take()) {
            std::raise(SIGINT);  // which ends the process once the unfinished file is gone
            fail("interrupted; nothing was written");
        }
        bar.update(done, total);
    };
    return write_model(model, path, options);
}

/// A line for each tensor, with its error if there are `deviations`.
std::string tensor_table(const Checkpoint& source, const Checkpoint& result, const Deviations& deviations) {
    size_t width = 0;
    for (const auto& [name, tensor] : result.tensors) width = std::max(width, name.size());
    const auto line = [&](std::string_view name, std::string_view shape, std::string_view from, std::string_view to,
                          std::string_view bytes, std::string_view error) {
        return fmt::format("{:<{}}  {:<20} {:<7} {:<7} {:>11}{}\n", name, width, shape, from, to, bytes,
                           deviations.empty() ? "" : fmt::format("  {}", error));
    };
    std::string table = line("tensor", "shape", "from", "to", "bytes", "error");
    for (const Tensor* tensor : in_file_order(result)) {
        const auto found = deviations.find(tensor->name);
        table += line(tensor->name, fmt::format("{}", fmt::join(tensor->shape, "x")),
                      type_name(source.tensors.at(tensor->name).type), type_name(tensor->type),
                      std::to_string(stored_bytes(*tensor)),
                      fmt::format("{:.6f}", found != deviations.end() ? found->second.relative() : 0));
    }
    return table;
}

void note_fallbacks(const TypeChoices& choices) {
    std::map<std::pair<TensorType, TensorType>, int> counts;
    for (const auto& [name, choice] : choices) {
        if (choice.type != choice.wanted) ++counts[{choice.wanted, choice.type}];
    }
    for (const auto& [types, count] : counts) {
        note(fmt::format("{} stands in for {} in {} tensor{}, whose rows do not divide into its blocks",
                         type_name(types.second), type_name(types.first), count, count == 1 ? "" : "s"));
    }
}

std::string size_of(const Checkpoint& model) {
    uint64_t bytes = 0;
    double weights = 0;
    for (const auto& [name, tensor] : model.tensors) {
        bytes += stored_bytes(tensor);
        weights += static_cast<double>(tensor.elements());
    }
    return fmt::format("{} of tensors, at {:.2f} bits a weight", format_bytes(bytes), 8.0 * bytes / weights);
}

void quantize(const Arguments& arguments, const QuantizeFlags& own) {
    auto [source, model] = as_traced_gguf(open_as_run(arguments));
    require_not_an_input(own.output, arguments, source.path, {own.quant.imatrix});
    const std::vector<std::string> warnings = make_self_contained(source, model, arguments.model);
    const Recipe recipe = own.quant.complete(own.recipe);
    const TypeChoices types = choose_types(source, recipe);
    const Checkpoint result = quantized(source, recipe, model.graph, types);

    Deviations deviations;
    if (!own.dry_run) {
        const int threads = arguments.engine.threads > 0 ? arguments.engine.threads : default_thread_count();
        deviations = write_with_progress(result, own.output, {threads, own.report ? &source : nullptr});
    }
    if (own.dry_run || own.report) print(tensor_table(source, result, deviations));
    for (const std::string& warning : warnings) note("quern: " + warning);
    note_fallbacks(types);
    note(fmt::format("{} {}: {}", own.dry_run ? "Would write" : "Wrote", own.output, size_of(result)));
}

}  // namespace

Command declare_quantize(Flags& flags, Arguments& arguments) {
    const auto own = std::make_shared<QuantizeFlags>();
    Recipe& recipe = own->recipe;
    flags.positional("OUT.gguf", [own](const std::string& path) { own->output = path; }).required();
    flags.positional("TYPE", [own](const std::string& text) { own->quant.set_mix("TYPE", text); }).required();
    own->quant.declare(flags);
    flags.toggle("--pure", recipe.pure, "Give every matrix the mix's main type");
    flags.add("--tensor-type", "REGEX=T", "The type of the tensors that match; may be repeated",
              [&](const std::string& text) { recipe.overrides.push_back(parse_override(text)); });
    flags.add("--output-tensor-type", "T", "The type of the output head",
              [&](const std::string& text) { recipe.head_type = parse_type("--output-tensor-type", text); });
    flags.add("--token-embedding-type", "T", "The type of the embeddings",
              [&](const std::string& text) { recipe.embedding_type = parse_type("--token-embedding-type", text); });
    flags.toggle("--leave-output-tensor", recipe.leave_head, "Keep the output head as it is")
        .excludes("--output-tensor-type");
    flags.text("--mmproj", "FILE", arguments.projector, "A vision tower to join to the model");
    flags.toggle("--dry-run", own->dry_run, "List the tensors and their types, and write nothing");
    flags.toggle("--report", own->report, "List the tensors and their errors").excludes("--dry-run");
    add_threads_flag(flags, arguments);
    flags.footer(
        "TYPE is F32, F16, BF16, Q8_0, Q6_K, Q5_K_M, Q5_K_S, Q5_1, Q5_0, Q4_K_M, Q4_K_S,\n"
        "Q4_1, Q4_0, IQ4_NL, IQ4_XS, Q3_K_L, Q3_K_M, Q3_K_S, Q2_K, Q2_K_S or TQ2_0.");
    return [own](const Arguments& parsed) { quantize(parsed, *own); };
}

}  // namespace quern::cli
