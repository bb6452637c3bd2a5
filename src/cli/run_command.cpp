#include <csignal>
#include <sstream>

#include "base/byte_order_mark.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/line_editor.h"
#include "cli/open_model.h"
#include "cli/terminal.h"

namespace quern::cli {

namespace {

constexpr std::string_view kChatHelp =
    "/clear starts afresh, /bye or Ctrl-D leaves, Ctrl-C stops a reply, a final \\ adds a line.";

/// The one message of a run that does not chat: the prompt, then any piped text.
std::optional<std::string> single_message(const Arguments::Run& run) {
    if (input_is_terminal()) return run.prompt;
    const std::string prompt = run.prompt.value_or("");
    const std::string piped(without_byte_order_mark(read_input(), "the input"));
    if (prompt.empty() && piped.empty() && !run.raw)
        fail("there is nothing to answer; give a PROMPT, or pipe some text in");
    return prompt + (prompt.empty() || piped.empty() ? "" : "\n\n") + piped;
}

Conversation load(const Arguments& arguments) {
    const Checkpoint checkpoint = open_model(arguments.model);
    return {arguments, checkpoint, Model::trace(checkpoint)};
}

/// The message without surrounding blanks if it is one word that starts with a slash, and otherwise nothing.
std::string command_in(const std::string& message) {
    std::string word;
    std::string more;
    std::istringstream(message) >> word >> more;
    return more.empty() && word.rfind('/') == 0 ? word : "";
}

void chat(Conversation& conversation, const std::string& model) {
    const Engine& engine = conversation.engine();
    note(fmt::format("{}: {}, context {}, {} threads", model, format_bytes(engine.weight_bytes()), engine.context(),
                     engine.threads()));
    note("Type /help for commands, Ctrl-D to leave.");
    LineEditor editor;
    while (const std::optional<std::string> message = editor.read_message()) {
        const std::string command = command_in(*message);
        if (command == "/bye" || command == "/exit" || command == "/quit") return;
        if (command == "/clear") {
            conversation.clear();
        } else if (!command.empty()) {
            note(kChatHelp);
        } else if (!message->empty()) {
            try {
                conversation.answer(*message);
                note("");
            } catch (const Error& error) {
                note(fmt::format("quern: {} (/clear starts afresh)", error.what()));
            }
        }
    }
}

}  // namespace

void run_command(const Arguments& arguments) {
    Conversation conversation = load(arguments);
    bool interrupted = false;
    if (const std::optional<std::string> message = single_message(arguments.run)) {
        interrupted = conversation.answer(*message).interrupted;
    } else {
        chat(conversation, arguments.model);
    }
    conversation.write_stats();
    if (interrupted) std::raise(SIGINT);  // so that a calling script stops too
}

}  // namespace quern::cli
