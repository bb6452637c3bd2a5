#include "cli/flags.h"

#include <CLI/CLI.hpp>

#include "base/ascii.h"

namespace quern::cli {

namespace {

constexpr int kWrongUsage = 2;

/// One short line for each flag, so that help fits a screen.
class BriefHelp : public CLI::Formatter {
public:
    BriefHelp() { column_width(28); }
    std::string make_option_opts(const CLI::Option* option) const override {
        return option->get_positional() || option->get_option_text().empty() ? "" : " " + option->get_option_text();
    }
    std::string make_option_name(const CLI::Option* option, bool /*is_positional*/) const override {
        const std::string name = option->get_name();
        return option->get_snames().empty() ? name : fmt::format("-{}, {}", option->get_snames().front(), name);
    }
    std::string make_positionals(const CLI::App* /*app*/) const override { return ""; }
    std::string make_help(const CLI::App* app, std::string name, CLI::AppFormatMode mode) const override {
        std::string help = Formatter::make_help(app, std::move(name), mode);
        for (size_t at = help.find("\n\n\n"); at != std::string::npos; at = help.find("\n\n\n")) help.erase(at, 1);
        return help;
    }
};

CLI::callback_t for_each_use(const Flags::Take& take) {
    return [take](const CLI::results_t& texts) {
        for (const std::string& text : texts) take(text);
        return true;
    };
}

int report_wrong_usage(const CLI::App& app, std::string cause) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    std::ranges::replace(cause, '\n', ' ');
    fmt::print(stderr, "quern: {}; see 'quern {}--help'\n", cause,
               chosen.empty() ? "" : chosen.front()->get_name() + " ");
    return kWrongUsage;
}

std::string as_typed(const Words& words, const std::string& word) {
    const auto typed = words.as_typed.find(word);
    return typed == words.as_typed.end() ? word : typed->second;
}

/// An unknown flag goes before any other word that is left over, since that may be its value.
std::string describe_left_over(const std::vector<std::string>& left_over, const Words& words) {
    for (const std::string& word : left_over) {
        if (word == "--") break;
        if (word.size() > 1 && word.starts_with('-') && !parse_number<double>(word))
            return "unknown flag " + as_typed(words, word);
    }
    const auto first = std::ranges::find_if(left_over, [](const std::string& word) { return word != "--"; });
    return fmt::format("unexpected argument '{}'", first == left_over.end() ? "--" : *first);
}

}  // namespace

std::vector<std::string> parse_list(std::string_view text) {
    std::vector<std::string> items;
    for (size_t begin = 0; begin <= text.size();) {
        const size_t end = std::min(text.find(',', begin), text.size());
        items.emplace_back(trimmed(text.substr(begin, end - begin)));
        begin = end + 1;
    }
    return items;
}

Flag Flag::help(const std::string& text) { return Flag(option_->description(text)); }
Flag Flag::value_name(const std::string& name) { return Flag(option_->option_text(name)); }
Flag Flag::hidden() { return Flag(option_->group("")); }
Flag Flag::shown() { return Flag(option_->group("Options")); }
Flag Flag::required() { return Flag(option_->required()); }
Flag Flag::excludes(const std::string& other) { return Flag(option_->excludes(other)); }
Flag Flag::needs(const std::string& other) { return Flag(option_->needs(other)); }

Flag Flags::add(const std::string& names, const std::string& value_name, const std::string& help, const Take& take) {
    return Flag(command_->add_option(names, for_each_use(take), help)
                    ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
                    ->option_text(value_name));
}

Flag Flags::positional(const std::string& name, const Take& take) {
    return Flag(command_->add_option(name, for_each_use(take), ""));
}

Flag Flags::positionals(const std::string& name, const Take& take) {
    return Flag(command_->add_option(name, for_each_use(take), "")->expected(1, -1)->allow_extra_args());
}

Flag Flags::choice(const std::string& names, const std::vector<std::string>& choices, const std::string& help,
                   const Take& take) {
    const std::string listed = CLI::detail::join(choices, "|");
    return add(names, listed, help, [=](const std::string& text) {
        if (std::ranges::count(choices, text) == 0)
            throw WrongUsage(fmt::format("{} takes {}, not '{}'", names.substr(0, names.find(',')), listed, text));
        take(text);
    });
}

Flag Flags::toggle(const std::string& names, bool& target, const std::string& help) {
    return Flag(command_->add_flag(names, target, help));
}

void Flags::ignore(const std::string& names) { command_->add_flag(names)->group(""); }

Flag Flags::find(const std::string& name) { return Flag(command_->get_option(name)); }

void Flags::footer(const std::string& text) { command_->footer(text); }

void Flags::when_chosen(const std::function<void()>& action) { command_->callback(action); }

Parser::Parser(const std::string& description, const std::string& footer)
    : app_(std::make_unique<CLI::App>(description, "quern")) {
    app_->formatter(std::make_shared<BriefHelp>());
    app_->set_help_flag("-h,--help", "Print this help");
    app_->set_version_flag("--version", "quern " QUERN_VERSION, "Print the version");
    app_->get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_->require_subcommand(0, 1);
    app_->footer(footer);
}

Parser::~Parser() = default;

Flags Parser::add_command(const std::string& name, const std::string& help) {
    return Flags(app_->add_subcommand(name, help)->group("Commands"));
}

void Parser::add_query(const std::string& name, const std::vector<std::string>& choices,
                       const std::function<std::string(const std::string&)>& text) {
    const auto answer = [this, text](const std::string& choice) { answer_ = text(choice); };
    (choices.empty() ? Flag(app_->add_flag_callback(name, [answer] { answer(""); }))
                     : Flags(app_.get()).choice(name, choices, "", answer))
        .hidden();
}

std::vector<CommandSummary> Parser::summarize() const {
    std::vector<CommandSummary> commands;
    for (const CLI::App* command : app_->get_subcommands({})) {
        CommandSummary summary{command->get_name(), command->get_description(), command->help("quern"), {}, {}};
        for (const CLI::Option* option : command->get_options()) {
            std::vector<std::string> names;
            for (const std::string& name : option->get_snames()) names.push_back("-" + name);
            for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
            summary.flags.insert(summary.flags.end(), names.begin(), names.end());
            if (names.empty() || !option->get_group().empty()) continue;
            const std::string& value = option->get_option_text();
            summary.hidden.push_back(CLI::detail::join(names, ", ") + (value.empty() ? "" : " " + value));
        }
        commands.push_back(std::move(summary));
    }
    return commands;
}

std::optional<int> Parser::parse(const Words& words) {
    const std::string last = words.parsed.empty() ? "" : as_typed(words, words.parsed.back());
    try {
        app_->parse(std::vector<std::string>(words.parsed.rbegin(), words.parsed.rend()));
    } catch (const CLI::Success& request) {
        return app_->exit(request);
    } catch (const CLI::ExtrasError&) {
        return report_wrong_usage(*app_, describe_left_over(app_->remaining(/*recurse=*/true), words));
    } catch (const CLI::ParseError& error) {
        // CLI11's message for this has no name for a hidden flag.
        const bool lacks_value = last.starts_with('-') && std::string_view(error.what()).ends_with(" missing");
        return report_wrong_usage(*app_, lacks_value ? last + " needs a value" : error.what());
    } catch (const WrongUsage& error) {
        return report_wrong_usage(*app_, error.what());
    }
    if (answer_) {
        fmt::print("{}", *answer_);
        return 0;
    }
    if (!app_->get_subcommands().empty()) return std::nullopt;
    fmt::print(stderr, "{}", app_->help());
    return kWrongUsage;
}

}  // namespace quern::cli
