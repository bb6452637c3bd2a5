#include "cli/terminal.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <fstream>

#include <algorithm>

#include "base/byte_size.h"
#include "base/files.h"

namespace quern::cli {

namespace {
constexpr const char* kEraseLine = "\r\x1b[K";
}

void print(std::string_view text) { write_all(STDOUT_FILENO, text, "the output"); }

void note(std::string_view line) { std::fputs(fmt::format("{}\n", line).c_str(), stderr); }

bool input_is_terminal() { return ::isatty(STDIN_FILENO) != 0; }

bool launchers_input_is_terminal() {
    const std::string parent = fmt::format("/proc/{}/", ::getppid());
    std::string name;
    std::ifstream(parent + "comm") >> name;
    std::error_code error;
    const std::string input = std::filesystem::read_symlink(parent + "fd/0", error);
    // Open MPI 5's mpirun becomes prterun.
    if (!error && (name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "prterun"))
        return input.starts_with("/dev/pts/") || input.starts_with("/dev/tty");
    // The launcher is on another host. All that shows here of a terminal is that nothing comes from it.
    constexpr int kMilliseconds = 300;
    pollfd own{STDIN_FILENO, POLLIN, 0};
    if (::poll(&own, 1, kMilliseconds) > 0) return false;
    note("quern: no input has come, so any that is piped in later is no part of the prompt");
    return true;
}

bool notes_go_to_terminal() { return ::isatty(STDERR_FILENO) != 0; }

std::string read_input() { return read_all(STDIN_FILENO, "the input"); }

void AsidePrinter::add(std::string_view text) {
    is_open_ = true;
    const std::string shown = notes_go_to_terminal() ? fmt::format("\x1b[2m{}\x1b[0m", text) : std::string(text);
    std::fwrite(shown.data(), 1, shown.size(), stderr);
}

void AsidePrinter::end() {
    if (std::exchange(is_open_, false)) note("\n");
}

ProgressBar::~ProgressBar() {
    if (drawn_) std::fputs(kEraseLine, stderr);
}

void ProgressBar::update(uint64_t done, uint64_t total) {
    if (!notes_go_to_terminal()) return;
    const Clock::time_point now = Clock::now();
    if (!started_) {
        started_ = true;
        started_at_ = now;
        first_done_ = done;
    }
    if (drawn_ && now - drawn_at_ < std::chrono::milliseconds(100)) return;
    drawn_ = true;
    drawn_at_ = now;

    constexpr size_t kWidth = 24;
    const double share = total > 0 ? std::min(1.0, static_cast<double>(done) / total) : 0;
    const double seconds = std::max(std::chrono::duration<double>(now - started_at_).count(), 0.1);
    const auto rate = static_cast<uint64_t>((std::max(done, first_done_) - first_done_) / seconds);
    fmt::print(stderr, "{}{} [{:<{}}] {:3.0f}%  {} of {}  {}/s", kEraseLine, action_,
               std::string(static_cast<size_t>(share * kWidth), '#'), kWidth, 100 * share, format_bytes(done),
               format_bytes(total), format_bytes(rate));
}

}  // namespace quern::cli
