#include <csignal>
#include <sstream>

#include "base/byte_size.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/line_editor.h"
#include "cli/media.h"
#include "cli/open_model.h"
#include "cli/plan_text.h"
#include "cli/terminal.h"
#include "cli/text_input.h"

namespace quern::cli {

namespace {

constexpr std::string_view kChatHelp =
    "/image FILE adds an image to the next message, /clear starts afresh,\n"
    "/bye or Ctrl-D leaves, Ctrl-C stops a reply, a final \\ adds a line.";

/// The one message of a run that does not chat: the prompt, then any piped text.
std::optional<std::string> single_message(const Arguments& arguments) {
    const Arguments::Run& run = arguments.run;
    if (input_is_terminal() || (arguments.engine.cluster != nullptr && launchers_input_is_terminal()))
        return run.prompt;
    const std::string prompt = run.prompt.value_or("");
    const std::string piped = read_piped_text();
    if (prompt.empty() && piped.empty() && !run.raw && arguments.images.empty())
        fail("there is nothing to answer; give a PROMPT, or pipe some text in");
    return prompt + (prompt.empty() || piped.empty() ? "" : "\n\n") + piped;
}

Conversation load(Arguments arguments) {
    const Checkpoint checkpoint = open_as_run(arguments);
    Model model = arguments.adapters.trace(checkpoint);
    if (model.vocabulary() == 0) model.pooling.refuse_to_generate();
    arguments.engine.draft = arguments.draft.apply(model, checkpoint);
    return {arguments, checkpoint, model};
}

struct ChatCommand {
    std::string name;  ///< Empty for a message to the model.
    std::string file;
};

/// A command is one word that starts with a slash. Those for media have a file after them.
ChatCommand command_in(const std::string& message) {
    ChatCommand command;
    std::istringstream words(message);
    std::getline(words >> command.name >> std::ws, command.file, '\0');
    const bool takes_file = command.name == "/image" || command.name == "/audio";
    return takes_file || (command.file.empty() && command.name.rfind('/') == 0) ? command : ChatCommand{};
}

void attach(Conversation& conversation, const ChatCommand& command) {
    try {
        if (command.name == "/audio") conversation.engine().senses().refuse_audio();
        if (command.file.empty()) fail("/image takes a file; type /image FILE");
        conversation.attach(typed_path(command.file));
        note(fmt::format("Image {} of the next message is ready.", conversation.attached_images()));
    } catch (const Error& error) {
        note(fmt::format("quern: {}", error.what()));
    }
}

void chat(Conversation& conversation, const std::string& model) {
    const Engine& engine = conversation.engine();
    note(fmt::format("{}: {}, context {}, {}", model, format_bytes(engine.weight_bytes()), engine.context(),
                     devices_of(engine)));
    note_ranks(engine);
    note("Type /help for commands, Ctrl-D to leave.");
    LineEditor editor;
    while (const std::optional<std::string> message = editor.read_message()) {
        const ChatCommand command = command_in(*message);
        if (command.name == "/bye" || command.name == "/exit" || command.name == "/quit") return;
        if (command.name == "/clear") {
            conversation.clear();
        } else if (command.name == "/image" || command.name == "/audio") {
            attach(conversation, command);
        } else if (!command.name.empty()) {
            note(kChatHelp);
        } else if (!message->empty()) {
            try {
                if (conversation.attached_images() > 0) note("Looking at an image can take minutes.");
                conversation.answer(*message);
                note("");
            } catch (const Error& error) {
                note(fmt::format("quern: {} (/clear starts afresh)", error.what()));
                // They may be the cause, and would then fail every later message too.
                if (conversation.attached_images() > 0) note("The message's images were dropped with it.");
                conversation.detach_images();
            }
        }
    }
}

void run_command(const Arguments& arguments) {
    Conversation conversation = load(arguments);
    bool interrupted = false;
    if (const std::optional<std::string> message = single_message(arguments)) {
        interrupted = conversation.answer(*message).interrupted;
    } else {
        chat(conversation, arguments.model);
    }
    conversation.write_stats();
    if (interrupted) std::raise(SIGINT);  // so that a calling script stops too
}

}  // namespace

Command declare_run(Flags& flags, Arguments& arguments) {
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
    run.sampling.declare(flags);
    add_reasoning_flags(flags, run.reasoning);
    run.form.declare(flags);
    for (const char* name : {"--reasoning", "--reasoning-effort", "--reasoning-budget"})
        flags.find("--raw").excludes(name);
    add_quant_flags(flags, arguments);
    flags.find("--quant").hidden();
    add_engine_flags(flags, arguments);
    add_stats_flag(flags, arguments).hidden();
    flags.ignore("--jinja");  // llama-cli's switch for what quern always does
    flags.footer(
        "Also --json-schema S, --grammar G, --regex R, --reasoning on|off, --quant TYPE,\n"
        "--reasoning-budget N, --draft auto|none|ngram|mtp|MODEL, --memory SIZE, --mlock,\n"
        "--stats FILE, --top-k N, --top-p X, --min-p X, --logit-bias ID+X, and\n"
        "--repeat-penalty X and the like. Sampling defaults to the model's own settings.");
    return run_command;
}

}  // namespace quern::cli
