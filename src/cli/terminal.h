// Standard input, output and error.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace quern::cli {

/// Writes a result to standard output at once.
void print(std::string_view text);
/// Writes a line to standard error.
void note(std::string_view line);

bool input_is_terminal();
/// The same behind a launcher, which puts a pipe in the terminal's place.
bool launchers_input_is_terminal();
bool notes_go_to_terminal();
std::string read_input();

/// Streams a paragraph to standard error, faintly if that is a terminal.
class AsidePrinter {
public:
    void add(std::string_view text);
    /// Does nothing unless there is one.
    void end();

private:
    bool is_open_ = false;
};

/// A moving bar on one line of standard error, if that is a terminal.
class ProgressBar {
public:
    /// `action` is a word such as "Downloading".
    explicit ProgressBar(std::string action) : action_(std::move(action)) {}
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    /// Erases the bar.
    ~ProgressBar();

    /// Counts bytes.
    void update(uint64_t done, uint64_t total);

private:
    using Clock = std::chrono::steady_clock;

    std::string action_;
    bool started_ = false;
    bool drawn_ = false;
    uint64_t first_done_ = 0;
    Clock::time_point started_at_;
    Clock::time_point drawn_at_;
};

}  // namespace quern::cli
