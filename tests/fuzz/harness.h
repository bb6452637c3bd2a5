// What the harnesses share. docs/fuzzing.md describes the method.
#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace quern::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
    std::string_view name;
    Inputs (*seeds)();
    /// Returns, or throws an Error. Anything else is a fault.
    void (*run)(std::string_view input);
};

extern const Target kGguf, kSafetensors, kTokenizer, kJinja, kGrammar, kRequest, kReply, kState;
inline constexpr std::array kTargets{&kGguf,    &kSafetensors, &kTokenizer, &kJinja,
                                     &kGrammar, &kRequest,     &kReply,     &kState};

/// Throws what is no Error, so that it counts as a fault.
void require(bool holds, std::string_view property);
void require_one_line(const Error& error);

/// False if the action throws an Error.
bool succeeds(const auto& action) {
    try {
        action();
        return true;
    } catch (const Error& error) {
        require_one_line(error);
        return false;
    }
}

/// An input of several parts has a zero byte between them. A part that is missing is empty.
std::string join_parts(const Inputs& parts);
std::string_view take_part(std::string_view& input);
/// Takes a byte, as a number below `count`.
size_t take_choice(std::string_view& input, size_t count);

/// The same folder each time, emptied.
const std::filesystem::path& empty_folder();
void write_file(const std::filesystem::path& path, std::string_view bytes);
/// Takes a part for each name, and writes those that are not empty.
void write_parts(std::string_view& input, const std::filesystem::path& folder, std::span<const std::string_view> names);
/// Empty if there is no such file.
std::string read_if_present(const std::filesystem::path& path);
/// Every file under `folder` whose name starts and ends so, in order.
std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder, std::string_view start,
                                               std::string_view end);

/// Stands in for a model's weights, so that an input need hold only its header. It is an ordinary number in every type.
std::string_view filler();
/// Decodes a row of each tensor, traces and loads the model, and takes a step.
void try_model(const std::filesystem::path& path);

}  // namespace quern::fuzz
