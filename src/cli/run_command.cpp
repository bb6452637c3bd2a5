#include <csignal>
#include <sstream>

#include "base/byte_size.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/line_editor.h"
#include "cli/media.h"
#include "cli/ranks.h"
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
    const Checkpoint checkpoint = open_with_projector(arguments);
    Model model = arguments.adapters.trace(checkpoint);
    if (model.vocabulary() == 0) model.pooling.refuse_to_generate();
    arguments.engine.draft = arguments.draft.apply(model, checkpoint);
    return {arguments, checkpoint, model};
}

struct Command {
    std::string name;  ///< Empty for a message to the model.
    std::string file;
};

/// A command is one word that starts with a slash. Those for media have a file after them.
Command command_in(const std::string& message) {
    Command command;
    std::istringstream words(message);
    std::getline(words >> command.name >> std::ws, command.file, '\0');
    const bool takes_file = command.name == "/image" || command.name == "/audio";
    return takes_file || (command.file.empty() && command.name.rfind('/') == 0) ? command : Command{};
}

void attach(Conversation& conversation, const Command& command) {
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
        const Command command = command_in(*message);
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

}  // namespace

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

}  // namespace quern::cli
