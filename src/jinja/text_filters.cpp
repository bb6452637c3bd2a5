// Filters that make text.
#include <algorithm>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/formatting.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

template <Case Wanted>
Value in_case(const Value& subject, const Arguments& arguments) {
    return change_case(printed(arguments.budget, subject).text(), Wanted);
}

/// Unlike the method of the same name, this leaves "it's" as one word.
Value title(const Value& subject, const Arguments& arguments) {
    const Value whole = printed(arguments.budget, subject);
    const Text& text = whole.text();
    const auto separates = [](int32_t code) {
        return is_space(code) || code == '-' || code == '(' || code == '{' || code == '[' || code == '<';
    };
    Text result(arguments.budget);
    for (size_t end = 0; end < text.size();) {
        const Character first = text.at(end);
        end = first.end;
        while (!separates(first.code) && end < text.size() && !separates(text.at(end).code)) end = text.at(end).end;
        result.append(change_case(text.slice(first.begin, first.end), Case::Upper));
        result.append(change_case(text.slice(first.end, end), Case::Lower));
    }
    return result;
}

Value string(const Value& subject, const Arguments& arguments) { return printed(arguments.budget, subject); }

Value trim(const Value& subject, const Arguments& arguments) {
    return strip(printed(arguments.budget, subject).text(), Side::Both, arguments.optional_text("chars"));
}

Value center(const Value& subject, const Arguments& arguments) {
    return pad(printed(arguments.budget, subject).text(), arguments.index("width", 80), Side::Both,
               Text(arguments.budget, " "));
}

Value replace_filter(const Value& subject, const Arguments& arguments) {
    Budget& budget = arguments.budget;
    Text result = replace(printed(budget, subject).text(), printed(budget, arguments.get("old")).text(),
                          printed(budget, arguments.get("new")).text(), arguments.index("count", -1));
    result.set_markup(false);
    return result;
}

/// A string as it is, or a number of spaces.
Text indentation(Budget& budget, const Value& width) {
    return width.is(Kind::Text) ? width.text().copy() : repeat(Text(budget, " "), width.index());
}

Value indent(const Value& subject, const Arguments& arguments) {
    const Value* width = arguments.find("width");
    const Text margin = indentation(arguments.budget, width == nullptr ? 4 : *width);
    Text terminated = subject.text().copy();
    terminated.append("\n");
    const List lines = split_lines(terminated, false);
    Text result = terminated.blank();
    size_t read = 0;
    for (const Value& line : lines) {
        const bool is_first = &line == lines.begin();
        if (!is_first) {
            result.append("\n", terminated.source_at(read));
            read = terminated.view().substr(read).starts_with("\r\n") ? read + 2 : terminated.at(read).end;
        }
        if (is_first ? arguments.flag("first") : line.truthy() || arguments.flag("blank")) result.append(margin);
        result.append(line.text());
        read += line.text().size();
    }
    return result;
}

Value truncate(const Value& subject, const Arguments& arguments) {
    if (subject.is(Kind::Undefined)) return subject;
    const Text& text = subject.text();
    const Text* given_ending = arguments.optional_text("end");
    const Text ending = given_ending == nullptr ? Text(arguments.budget, "...") : given_ending->copy();
    const int64_t length = arguments.index("length", 255);
    const int64_t kept = length - static_cast<int64_t>(ending.length());
    if (kept < 0) fail("'truncate' is given a length shorter than its ending");
    if (static_cast<int64_t>(text.length()) <= length + arguments.index("leeway", 5)) return subject;
    size_t end = text.offset_of(kept);
    if (!arguments.flag("killwords")) end = std::min(end, text.find_last(" ", 0, end));
    Text result = text.slice(0, end);
    result.append(ending);
    return result;
}

Value word_count(const Value& subject, const Arguments& arguments) {
    const Value whole = printed(arguments.budget, subject);
    size_t words = 0;
    bool in_word = false;
    for (const Character character : whole.text()) {
        const bool is_word = is_alphanumeric(character.code) || character.code == '_';
        words += is_word && !in_word ? 1 : 0;
        in_word = is_word;
    }
    return words;
}

Value format(const Value& subject, const Arguments& arguments) {
    if (!arguments.positional.empty() && !arguments.keywords.empty())
        fail("'format' takes values or keywords, not both");
    const Value pattern = printed(arguments.budget, subject);
    if (!arguments.keywords.empty()) return format_with_percent(pattern.text(), arguments.after(0).keywords);
    List values(arguments.budget, List::Type::Tuple);
    values.add_all(arguments.positional);
    return format_with_percent(pattern.text(), std::move(values));
}

Text with_markup(Budget& budget, const Value& subject, bool markup) {
    Text text = printed(budget, subject).text().copy();
    text.set_markup(markup);
    return text;
}

Value safe(const Value& subject, const Arguments& arguments) { return with_markup(arguments.budget, subject, true); }

Value escape(const Value& subject, const Arguments& arguments) {
    return escape_html(printed(arguments.budget, subject).text());
}

Value force_escape(const Value& subject, const Arguments& arguments) {
    return escape_html(with_markup(arguments.budget, subject, false));
}

/// transformers' own, which is `json.dumps` without Jinja's escaping of HTML.
Value to_json(const Value& subject, const Arguments& arguments) {
    Budget& budget = arguments.budget;
    const Value* width = arguments.find_given("indent");
    JsonStyle style{Text(budget, width == nullptr ? ", " : ","), Text(budget, ": "), std::nullopt,
                    arguments.flag("ensure_ascii"), arguments.flag("sort_keys")};
    if (width != nullptr) style.indent = indentation(budget, *width);
    if (const Value* separators = arguments.find_given("separators")) {
        if (separators->list().size() != 2) fail("'tojson' takes two separators");
        style.item_separator = separators->list()[0].text().copy();
        style.key_separator = separators->list()[1].text().copy();
    }
    Text json(budget);
    append_json(json, subject, style);
    return json;
}

constexpr Builtin kFilters[] = {
    {"capitalize", "", in_case<Case::Capitalized>},
    {"center", "width", center},
    {"e", "", escape},
    {"escape", "", escape},
    {"forceescape", "", force_escape},
    {"format", "*", format},
    {"indent", "width first blank", indent},
    {"lower", "", in_case<Case::Lower>},
    {"replace", "old new count", replace_filter},
    {"safe", "", safe},
    {"string", "", string},
    {"title", "", title},
    {"tojson", "ensure_ascii indent separators sort_keys", to_json},
    {"trim", "chars", trim},
    {"truncate", "length killwords end leeway", truncate},
    {"upper", "", in_case<Case::Upper>},
    {"wordcount", "", word_count},
};

}  // namespace

std::span<const Builtin> text_filters() { return kFilters; }

}  // namespace quern::jinja
