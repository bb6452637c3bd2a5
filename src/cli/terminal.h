// Standard input, output and error.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "hub/hub.h"

namespace quern::cli {

/// Writes a result to standard output at once.
void print(std::string_view text);
/// Writes a line to standard error.
void note(std::string_view line);

bool input_is_terminal();
std::string read_input();

/// Such as "1.7 GB", in powers of 1000.
std::string format_bytes(uint64_t bytes);

/// A download's progress, on one line of standard error: a moving bar on a terminal, one plain sentence elsewhere.
class ProgressBar {
public:
    explicit ProgressBar(std::string model) : model_(std::move(model)) {}
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    /// Erases the bar.
    ~ProgressBar();

    void update(const hub::Progress& progress);

private:
    using Clock = std::chrono::steady_clock;

    std::string model_;
    bool started_ = false;
    bool drawn_ = false;
    uint64_t first_done_ = 0;
    Clock::time_point started_at_;
    Clock::time_point drawn_at_;
};

}  // namespace quern::cli
