#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

struct editline;
struct history;

namespace quern::cli {

/// Reads messages from the terminal, with editing and a history that lasts between chats.
class LineEditor {
public:
    LineEditor();

    /// The next message, or nothing after Ctrl-D. Ctrl-C abandons what was typed and gives an empty one. A line that
    /// ends in a backslash goes on, and pasted text may have several lines.
    std::optional<std::string> read_message();

private:
    static char* prompt(editline* editor);
    void remember(const std::string& message);

    std::filesystem::path history_path_;  // empty if there is nowhere to keep it
    std::unique_ptr<::history, void (*)(::history*)> history_;
    std::unique_ptr<editline, void (*)(editline*)> editor_;
    std::string prompt_;
};

}  // namespace quern::cli
