#include "cli/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <csignal>
#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "cli/terminal.h"

namespace quern::cli {

namespace {

constexpr int kHistoryLength = 1000;
constexpr char kCtrlC = '\x03';

std::filesystem::path find_history_path() {
    std::filesystem::path state;
    if (const auto folder = process_environment("XDG_STATE_HOME")) {
        state = *folder;
    } else if (const auto home = process_environment("HOME")) {
        state = std::filesystem::path(*home) / ".local/state";
    } else {
        return {};
    }
    std::error_code error;
    std::filesystem::create_directories(state / "quern", error);
    return error ? std::filesystem::path() : state / "quern/history";
}

editline* start_editor() {
    // libedit decodes keys by the locale, and would drop all but ASCII in the plain "C" one.
    std::setlocale(LC_CTYPE, "");
    if (MB_CUR_MAX == 1) std::setlocale(LC_CTYPE, "C.UTF-8");
    return el_init("quern", stdin, stderr, stderr);
}

/// Makes Ctrl-C end a read with EINTR, for as long as it exists, wherever the editor does not get it as a key.
class InterruptibleRead {
public:
    InterruptibleRead() {
        struct sigaction action {};
        action.sa_handler = [](int) {};
        sigaction(SIGINT, &action, &previous_);
    }
    InterruptibleRead(const InterruptibleRead&) = delete;
    InterruptibleRead& operator=(const InterruptibleRead&) = delete;
    ~InterruptibleRead() { sigaction(SIGINT, &previous_, nullptr); }

private:
    struct sigaction previous_ {};
};

/// While it exists, the terminal marks the start and end of pasted text.
class BracketedPaste {
public:
    BracketedPaste() { send("\x1b[?2004h"); }
    BracketedPaste(const BracketedPaste&) = delete;
    BracketedPaste& operator=(const BracketedPaste&) = delete;
    ~BracketedPaste() { send("\x1b[?2004l"); }

private:
    static void send(const char* code) {
        if (::isatty(STDERR_FILENO) != 0 && process_environment("TERM").value_or("dumb") != "dumb")
            std::fputs(code, stderr);
    }
};

/// Inserts everything up to the end mark, so that a newline in a paste does not send the message.
unsigned char insert_paste(editline* editor, wint_t /*key*/) {
    constexpr std::wstring_view kEnd = L"\x1b[201~";
    std::wstring text;
    for (wchar_t c = 0; !text.ends_with(kEnd); text += c == L'\r' ? L'\n' : c) {
        if (el_wgetc(editor, &c) != 1 || c == kCtrlC) return CC_ERROR;
    }
    text.resize(text.size() - kEnd.size());
    el_winsertstr(editor, text.c_str());
    return CC_REFRESH;
}

/// Ends the line with a mark that `read_message` looks for.
unsigned char abandon_line(editline* editor, wint_t /*key*/) {
    const LineInfoW* line = el_wline(editor);
    el_cursor(editor, static_cast<int>(line->lastchar - line->cursor));
    el_insertstr(editor, std::string(1, kCtrlC).c_str());
    return CC_NEWLINE;
}

}  // namespace

LineEditor::LineEditor()
    : history_path_(find_history_path()), history_(history_init(), history_end), editor_(start_editor(), el_end) {
    if (!history_ || !editor_) fail("cannot set up line editing; give the prompt as an argument instead");
    HistEvent event;
    ::history(history_.get(), &event, H_SETSIZE, kHistoryLength);
    ::history(history_.get(), &event, H_SETUNIQUE, 1);
    if (!history_path_.empty()) ::history(history_.get(), &event, H_LOAD, history_path_.c_str());

    el_set(editor_.get(), EL_CLIENTDATA, this);
    el_set(editor_.get(), EL_PROMPT, prompt);
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_SIGNAL, 1);
    el_set(editor_.get(), EL_HIST, ::history, history_.get());
    el_set(editor_.get(), EL_BIND, "^I", "ed-insert", nullptr);
    el_set(editor_.get(), EL_BIND, "^R", "em-inc-search-prev", nullptr);
    el_set(editor_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(editor_.get(), EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
    el_wset(editor_.get(), EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
    el_set(editor_.get(), EL_BIND, "\\e[200~", "insert-paste", nullptr);
    // As a signal, Ctrl-C would be lost if it came between two reads. As a key, it waits its turn.
    el_set(editor_.get(), EL_SETTY, "-d", "intr=", nullptr);
    el_set(editor_.get(), EL_SETTY, "-d", "-intr", nullptr);
    el_wset(editor_.get(), EL_ADDFN, L"abandon-line", L"Abandon the line", abandon_line);
    el_set(editor_.get(), EL_BIND, "^C", "abandon-line", nullptr);
    el_source(editor_.get(), nullptr);
}

char* LineEditor::prompt(editline* editor) {
    LineEditor* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return self->prompt_.data();
}

std::optional<std::string> LineEditor::read_message() {
    const InterruptibleRead interruptible;
    const BracketedPaste paste;
    std::string message;
    for (prompt_ = "> ";; prompt_ = ". ") {
        int count = 0;
        const char* line = el_gets(editor_.get(), &count);
        if (line == nullptr) {
            const bool interrupted = count < 0 && errno == EINTR;
            note("");
            return interrupted ? std::optional<std::string>("") : std::nullopt;
        }
        message += line;
        if (message.ends_with(kCtrlC)) {
            note("");
            return "";
        }
        if (!message.ends_with("\\\n")) break;
        message.erase(message.size() - 2, 1);
    }
    while (message.ends_with('\n')) message.pop_back();
    remember(message);
    return message;
}

void LineEditor::remember(const std::string& message) {
    if (message.empty()) return;
    HistEvent event;
    ::history(history_.get(), &event, H_ENTER, message.c_str());
    if (!history_path_.empty()) ::history(history_.get(), &event, H_SAVE, history_path_.c_str());
}

}  // namespace quern::cli
