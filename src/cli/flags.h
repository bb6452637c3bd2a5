// Declares commands and their flags. CLI11 does the parsing, and only flags.cpp sees it, since it is slow to compile.
#pragma once

#include <charconv>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace quern::cli {

/// A flag's value that cannot be taken. The message names the flag.
class WrongUsage : public Error {
public:
    using Error::Error;
};

template <class T>
std::optional<T> parse_number(std::string_view text) {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
}

/// The items between commas, without spaces around them. An empty text has one, which is empty.
std::vector<std::string> parse_list(std::string_view text);

/// The rules for one flag. Any other flag that they name must have been added before.
class Flag {
public:
    explicit Flag(CLI::Option* option) : option_(option) {}

    Flag help(const std::string& text);
    Flag value_name(const std::string& name);
    /// Leaves it out of help.
    Flag hidden();
    Flag shown();
    Flag required();
    Flag excludes(const std::string& other);
    Flag needs(const std::string& other);

private:
    CLI::Option* option_;
};

/// Adds flags to one command. Every value arrives as text, and a later use of a flag overrides an earlier one. `names`
/// are joined by commas. Targets are written while the command line is parsed, so they must last until then.
class Flags {
public:
    /// May throw WrongUsage.
    using Take = std::function<void(const std::string&)>;

    explicit Flags(CLI::App* command) : command_(command) {}

    Flag add(const std::string& names, const std::string& value_name, const std::string& help, const Take& take);
    /// The next word that is not a flag.
    Flag positional(const std::string& name, const Take& take);
    /// All such words.
    Flag positionals(const std::string& name, const Take& take);
    /// A flag that has a fixed set of values.
    Flag choice(const std::string& names, const std::vector<std::string>& choices, const std::string& help,
                const Take& take);
    Flag toggle(const std::string& names, bool& target, const std::string& help);

    /// Accepts switches that change nothing, and leaves them out of help.
    void ignore(const std::string& names);

    template <class Target>
    Flag text(const std::string& names, const std::string& value_name, Target& target, const std::string& help) {
        return add(names, value_name, help, [&target](const std::string& text) { target = text; });
    }

    template <class T, class Target>
    Flag number(const std::string& names, Target& target, T lowest, T highest, const std::string& help) {
        return add(names, std::is_integral_v<T> ? "N" : "X", help, [=, &target](const std::string& text) {
            const std::optional<T> value = parse_number<T>(text);
            if (!value || !(*value >= lowest && *value <= highest)) {
                throw WrongUsage(fmt::format("{} takes {} from {} to {}, not '{}'", names.substr(0, names.find(',')),
                                             std::is_integral_v<T> ? "a whole number" : "a number", lowest, highest,
                                             text));
            }
            target = *value;
        });
    }

    Flag find(const std::string& name);
    /// The end of the command's help.
    void footer(const std::string& text);
    /// Runs after the command's flags have been taken, if it is the chosen one. May throw WrongUsage.
    void when_chosen(const std::function<void()>& action);

private:
    CLI::App* command_;
};

struct CommandSummary {
    std::string name;
    std::string purpose;
    std::string help;
    std::vector<std::string> flags;   ///< Every spelling, hidden or not.
    std::vector<std::string> hidden;  ///< For each flag that help does not list, its spellings and its value's name.
};

/// A command line, some of whose flags have been respelled for the parser.
struct Words {
    std::vector<std::string> parsed;
    std::map<std::string, std::string> as_typed;  ///< By the parser's spelling.
};

class Parser {
public:
    Parser(const std::string& description, const std::string& footer);
    Parser(const Parser&) = delete;
    Parser& operator=(const Parser&) = delete;
    ~Parser();

    Flags add_command(const std::string& name, const std::string& help);
    /// A flag of the program itself that prints some text in place of a command. It takes a value if it has choices.
    void add_query(const std::string& name, const std::vector<std::string>& choices,
                   const std::function<std::string(const std::string& choice)>& text);
    std::vector<CommandSummary> summarize() const;
    /// Empty if a command was chosen. Otherwise it has printed help or an error, and returns the exit status.
    std::optional<int> parse(const Words& words);

private:
    std::unique_ptr<CLI::App> app_;
    std::optional<std::string> answer_;  // to a query
};

}  // namespace quern::cli
