#include "cli/reply_flags.h"

#include "base/files.h"

namespace quern::cli {

void add_reasoning_flags(Flags& flags, ReasoningWishes& wishes) {
    flags
        .choice("--reasoning", {"on", "off", "auto"}, "",
                [&](const std::string& text) {
                    wishes.is_on = text == "auto" ? std::nullopt : std::optional(text == "on");
                })
        .hidden();
    flags.text("--reasoning-effort", "", wishes.effort, "").hidden();
    flags
        .add(
            "--reasoning-budget", "", "",
            [&](const std::string& text) {
                wishes.budget = parse_number<int>(text);
                if (!(wishes.budget >= -1))
                    throw WrongUsage(fmt::format("--reasoning-budget takes a number of tokens, or -1, not '{}'", text));
                if (wishes.budget == -1) wishes.budget.reset();
            })
        .hidden();
}

void FormFlags::declare(Flags& flags) {
    using enum AnswerForm::Kind;
    const auto add = [&](const std::string& short_name, const std::string& name, AnswerForm::Kind kind) {
        flags
            .add(short_name + name, "", "",
                 [this, name, kind](const std::string& text) {
                     if (!flag_.empty() && flag_ != name)
                         throw WrongUsage(fmt::format("{} and {} both constrain the answer", flag_, name));
                     std::tie(flag_, value_, kind_, is_file_) = std::tuple(name, text, kind, name.ends_with("-file"));
                 })
            .hidden();
    };
    add("-j,", "--json-schema", Schema);
    add("", "--json-schema-file", Schema);
    add("", "--grammar", Gbnf);
    add("", "--grammar-file", Gbnf);
    add("", "--regex", Regex);
}

std::optional<AnswerForm> FormFlags::form() const {
    if (flag_.empty()) return std::nullopt;
    return AnswerForm::of_text(kind_, is_file_ ? read_file(value_) : value_, is_file_ ? value_ : flag_);
}

}  // namespace quern::cli
