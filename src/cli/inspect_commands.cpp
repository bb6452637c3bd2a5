// Commands that expose one stage of the pipeline, for checking it against another implementation.
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/finite.h"
#include "base/rounding.h"
#include "cli/commands.h"
#include "cli/input_files.h"
#include "cli/media.h"
#include "cli/open_model.h"
#include "cli/stats.h"
#include "cli/terminal.h"
#include "engine/model_defaults.h"

namespace quern::cli {

namespace {

struct LogitsFlags {
    std::vector<Token> ids;
    std::vector<Token> source;
    std::string output;
};

std::vector<Token> parse_ids(std::string_view flag, const std::string& text) {
    std::vector<Token> ids;
    for (const std::string& item : parse_list(text)) {
        const auto id = parse_number<Token>(item);
        if (!id) throw WrongUsage(fmt::format("{} takes numbers joined by commas, not '{}'", flag, item));
        ids.push_back(*id);
    }
    return ids;
}

/// NumPy's format 1.0: a magic string, a 16-bit length, and a Python literal padded to align the data.
std::string npy_header(size_t rows, size_t columns) {
    constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
    constexpr size_t kPrefix = kMagic.size() + 2;
    const std::string layout =
        fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
    const size_t length = round_up(kPrefix + layout.size() + 1, 64) - kPrefix;
    return fmt::format("{}{}{}{:<{}}\n", kMagic, static_cast<char>(length), static_cast<char>(length >> 8), layout,
                       length - 1);
}

ChatTemplate find_template(const Arguments& arguments) {
    const std::filesystem::path path = arguments.model;
    const auto ends_in = [&](const char* extension) { return ::strcasecmp(path.extension().c_str(), extension) == 0; };
    if (arguments.chat_template.empty() && (ends_in(".jinja") || ends_in(".j2"))) return ChatTemplate::from_file(path);
    const Checkpoint checkpoint = open_model_settings(arguments.model);
    return load_chat_template(checkpoint, load_tokenizer(checkpoint), arguments.chat_template);
}

void write_logits(const Arguments& arguments, const LogitsFlags& own) {
    std::vector<Token> ids = own.ids;
    Stats stats(arguments.stats_path);
    std::vector<SharedPatches> images;
    Engine engine = [&] {
        const Checkpoint checkpoint = open_as_run(arguments);
        require_not_an_input(own.output, arguments, checkpoint.path);
        Model model = arguments.adapters.trace(checkpoint);
        images = read_media(arguments, model.senses);
        EngineOptions options = arguments.engine_on_devices();
        if (arguments.draft.is_given) options.draft = arguments.draft.apply(model, checkpoint);
        return Engine(model, options);
    }();
    const std::vector<Token>& source = own.source;
    if (const std::optional<Token> start = engine.senses().source) {
        if (source.empty()) fail("this model has an encoder and a decoder; give the encoder's tokens with --source");
        if (ids.front() != 0) fail("this model's decoder starts with the token 0; put that first in --ids");
        engine.check_input(0, source, 0);
        ids.front() = *start;
        images = {std::make_shared<const Patches>(Patches::of_text(source))};
    } else if (!source.empty()) {
        fail("this model has no separate encoder; leave out --source");
    }
    AtomicFile output(own.output);
    output.write(npy_header(ids.size(), engine.vocabulary() > 0 ? engine.vocabulary() : engine.feature_width()));
    Sequence sequence = engine.new_sequence();
    engine.run({{&sequence, ids, Engine::Logits::All, images}}, [&](size_t /*input*/, int position,
                                                                    std::span<const float> logits) {
        if (!all_finite(logits)) {
            fail("the logits at position {} are not finite; the weights may be corrupt, so fetch the model again",
                 position);
        }
        output.write({reinterpret_cast<const char*>(logits.data()), logits.size_bytes()});
    });
    output.publish();
    stats.add_prompt(ids.size());
    stats.write(engine);
}

void tokenize(const Arguments& arguments, bool adds_specials) {
    const Tokenizer tokenizer = load_tokenizer(open_model_settings(arguments.model));
    std::vector<Token> ids = tokenizer.encode(read_input());
    if (adds_specials) ids = tokenizer.with_specials(std::move(ids));
    print(fmt::format("[{}]\n", fmt::join(ids, ", ")));
}

void render_template(const Arguments& arguments) {
    const ChatTemplate chat_template = find_template(arguments);
    print(chat_template.render(parse_json(read_input(), "the input")).text);
}

}  // namespace

Command declare_logits(Flags& flags, Arguments& arguments) {
    const auto own = std::make_shared<LogitsFlags>();
    flags.add("--ids", "1,2,3", "The tokens", [own](const std::string& text) { own->ids = parse_ids("--ids", text); })
        .required();
    flags.text("-o,--output", "OUT.npy", own->output, "For float32 [tokens, vocabulary]").required();
    flags.add("--source", "1,2,3", "What an encoder reads, for its decoder",
              [own](const std::string& text) { own->source = parse_ids("--source", text); });
    add_quant_flags(flags, arguments);
    add_media_flags(flags, arguments);
    add_engine_flags(flags, arguments);
    add_stats_flag(flags, arguments);
    return [own](const Arguments& parsed) { write_logits(parsed, *own); };
}

Command declare_tokenize(Flags& flags, Arguments& /*arguments*/) {
    const auto adds_specials = std::make_shared<bool>();
    flags.toggle("--bos", *adds_specials, "Add what raw text gets, such as BOS");
    return [adds_specials](const Arguments& parsed) { tokenize(parsed, *adds_specials); };
}

Command declare_template(Flags& flags, Arguments& arguments) {
    add_template_flag(flags, arguments);
    flags.footer("MODEL may also be a .jinja file. The variables come on standard input.");
    return render_template;
}

}  // namespace quern::cli
