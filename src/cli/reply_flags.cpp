#include "cli/reply_flags.h"

#include <nlohmann/json.hpp>

#include "base/byte_order_mark.h"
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
    AnswerForm form{.kind = kind_, .source = value_, .name = is_file_ ? value_ : flag_};
    if (is_file_) form.source = without_byte_order_mark(read_file(value_), value_);
    if (kind_ == AnswerForm::Kind::Schema)
        form.schema = {std::make_shared<const Json>(parse_json(form.source, form.name)), "schema"};
    return form;
}

}  // namespace quern::cli
