// Python's methods of strings, lists and dicts.
#include <algorithm>

#include "base/error.h"
#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/formatting.h"
#include "jinja/strings.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

template <Case Wanted>
Value in_case(const Value& subject, const Arguments& /*arguments*/) {
    return change_case(subject.text(), Wanted);
}

template <Side Where>
Value strip_method(const Value& subject, const Arguments& arguments) {
    return strip(subject.text(), Where, arguments.optional_text("chars"));
}

template <Side From>
Value split_method(const Value& subject, const Arguments& arguments) {
    return split(subject.text(), arguments.optional_text("sep"), arguments.index("maxsplit", -1), From);
}

Value lines(const Value& subject, const Arguments& arguments) {
    return split_lines(subject.text(), arguments.flag("keepends"));
}

template <Side From>
Value partition(const Value& subject, const Arguments& arguments) {
    const Text& text = subject.text();
    const List parts = split(text, &arguments.get("sep").text(), 1, From);
    size_t begin = From == Side::Left ? text.size() : 0;
    size_t end = begin;
    if (parts.size() == 2) {
        begin = parts[0].text().size();
        end = text.size() - parts[1].text().size();
    }
    return List(arguments.budget, List::Type::Tuple,
                {text.slice(0, begin), text.slice(begin, end), text.slice(end, text.size())});
}

/// Markup escapes whatever is put into it.
Text as_part_of(const Text& whole, const Value& part) {
    return whole.is_markup() ? escape_html(part.text()) : part.text().copy();
}

Value replace_method(const Value& subject, const Arguments& arguments) {
    return replace(subject.text(), arguments.get("old").text(), as_part_of(subject.text(), arguments.get("new")),
                   arguments.index("count", -1));
}

Value join(const Value& subject, const Arguments& arguments) {
    const Value items = items_of(arguments.budget, arguments.get("iterable"));
    Text joined = subject.text().blank();
    for (const Value& item : items.list()) {
        if (&item != items.list().begin()) joined.append(subject.text());
        joined.append(as_part_of(subject.text(), item));
    }
    return joined;
}

/// The bytes that the arguments `start` and `end` select. It ends before it begins if `start` is past the text.
ByteRange window_of(const Text& text, const Arguments& arguments) {
    const auto offset = [&](std::string_view name, size_t omitted) {
        if (arguments.find_given(name) == nullptr) return omitted;
        const auto length = static_cast<int64_t>(text.length());
        const int64_t index = arguments.index(name, 0);
        return index > length ? text.size() + 1
                              : text.offset_of(index < 0 ? std::max<int64_t>(index + length, 0) : index);
    };
    return {offset("start", 0), std::min(offset("end", text.size()), text.size())};
}

bool has_affix(std::string_view text, const Text& affix, Side side) {
    affix.budget().scan(affix.size());
    return side == Side::Left ? text.starts_with(affix.view()) : text.ends_with(affix.view());
}

template <Side Where>
Value matches_end(const Value& subject, const Arguments& arguments) {
    const ByteRange window = window_of(subject.text(), arguments);
    const auto matches = [&](const Value& affix) {
        return window.begin <= window.end &&
               has_affix(subject.text().view().substr(window.begin, window.end - window.begin), affix.text(), Where);
    };
    const Value& affix = arguments.get("affix");
    const bool is_tuple = affix.is(Kind::List) && affix.list().type() == List::Type::Tuple;
    return is_tuple ? std::ranges::any_of(affix.list(), matches) : matches(affix);
}

template <Side Where>
Value remove_affix(const Value& subject, const Arguments& arguments) {
    const Text& text = subject.text();
    const Text& affix = arguments.get("affix").text();
    if (!has_affix(text.view(), affix, Where)) return subject;
    return Where == Side::Left ? text.slice(affix.size(), text.size()) : text.slice(0, text.size() - affix.size());
}

template <Side From, bool Required>
Value find(const Value& subject, const Arguments& arguments) {
    const Text& text = subject.text();
    const std::string_view needle = arguments.get("sub").text().view();
    const auto [begin, end] = window_of(text, arguments);
    const size_t found = From == Side::Left ? text.find(needle, begin, end) : text.find_last(needle, begin, end);
    if (found != Text::kNowhere) return text.slice(0, found).length();
    if (Required) fail("{} is not in the string", quote(needle));
    return -1;
}

Value count_in_text(const Value& subject, const Arguments& arguments) {
    const Text& text = subject.text();
    const std::string_view needle = arguments.get("sub").text().view();
    auto [begin, end] = window_of(text, arguments);
    if (needle.empty()) return begin > end ? 0 : text.slice(begin, end).length() + 1;
    size_t count = 0;
    for (; (begin = text.find(needle, begin, end)) != Text::kNowhere; begin += needle.size()) ++count;
    return count;
}

template <Side Padded>
Value justify(const Value& subject, const Arguments& arguments) {
    const Text space(arguments.budget, " ");
    const Text* fill = arguments.optional_text("fillchar");
    return pad(subject.text(), arguments.get("width").index(), Padded, fill == nullptr ? space : *fill);
}

Value zero_fill(const Value& subject, const Arguments& arguments) {
    const Text& text = subject.text();
    const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
    Text filled = text.slice(0, sign);
    filled.append(pad(text.slice(sign, text.size()), arguments.get("width").index() - sign, Side::Left,
                      Text(arguments.budget, "0")));
    return filled;
}

bool is_ascii(int32_t code) { return code >= 0 && code < 0x80; }

template <bool (*Matches)(int32_t), bool WhenEmpty = false>
Value all_characters(const Value& subject, const Arguments& /*arguments*/) {
    for (const Character character : subject.text()) {
        if (!Matches(character.code)) return false;
    }
    return WhenEmpty || subject.truthy();
}

template <bool (*InCase)(int32_t)>
Value all_cased(const Value& subject, const Arguments& /*arguments*/) {
    return all_cased_are(subject.text(), InCase);
}

Value format(const Value& subject, const Arguments& arguments) { return format_with_braces(subject.text(), arguments); }

Value count_in_list(const Value& subject, const Arguments& arguments) {
    const Value& wanted = arguments.get("value");
    return Integer{std::ranges::count_if(subject.list(),
                                         [&](const Value& item) { return equal(arguments.budget, item, wanted); })};
}

Value index_in_list(const Value& subject, const Arguments& arguments) {
    const Value& wanted = arguments.get("value");
    for (size_t i = 0; i < subject.list().size(); ++i) {
        if (equal(arguments.budget, subject.list()[i], wanted)) return i;
    }
    fail("the value is not in the list");
}

/// Nothing can change, so a value serves as its own copy.
Value copy(const Value& subject, const Arguments& /*arguments*/) { return subject; }

Value get(const Value& subject, const Arguments& arguments) {
    const Value* found = subject.dict().find(arguments.get("key"));
    if (found == nullptr) found = arguments.find("default");
    return found == nullptr ? None{} : *found;
}

template <List::Type View>
Value view(const Value& subject, const Arguments& /*arguments*/) {
    return subject.dict().view(View);
}

// Methods without a function are not supported. They are listed because they hide keys and count as defined.
constexpr Builtin kTextMethods[] = {
    {"capitalize", "", in_case<Case::Capitalized>},
    {"casefold", "", nullptr},
    {"center", "width fillchar", justify<Side::Both>},
    {"count", "sub start end", count_in_text},
    {"encode", "", nullptr},
    {"endswith", "affix start end", matches_end<Side::Right>},
    {"expandtabs", "", nullptr},
    {"find", "sub start end", find<Side::Left, false>},
    {"format", "*", format},
    {"format_map", "", nullptr},
    {"index", "sub start end", find<Side::Left, true>},
    {"isalnum", "", all_characters<is_alphanumeric>},
    {"isalpha", "", all_characters<is_letter>},
    {"isascii", "", all_characters<is_ascii, true>},
    {"isdecimal", "", all_characters<is_decimal>},
    {"isdigit", "", all_characters<is_digit>},
    {"isidentifier", "", nullptr},
    {"islower", "", all_cased<is_lower>},
    {"isnumeric", "", all_characters<is_numeric>},
    {"isprintable", "", all_characters<is_printable, true>},
    {"isspace", "", all_characters<is_space>},
    {"istitle", "", nullptr},
    {"isupper", "", all_cased<is_upper>},
    {"join", "iterable", join},
    {"ljust", "width fillchar", justify<Side::Right>},
    {"lower", "", in_case<Case::Lower>},
    {"lstrip", "chars", strip_method<Side::Left>},
    {"maketrans", "", nullptr},
    {"partition", "sep", partition<Side::Left>},
    {"removeprefix", "affix", remove_affix<Side::Left>},
    {"removesuffix", "affix", remove_affix<Side::Right>},
    {"replace", "old new count", replace_method},
    {"rfind", "sub start end", find<Side::Right, false>},
    {"rindex", "sub start end", find<Side::Right, true>},
    {"rjust", "width fillchar", justify<Side::Left>},
    {"rpartition", "sep", partition<Side::Right>},
    {"rsplit", "sep maxsplit", split_method<Side::Right>},
    {"rstrip", "chars", strip_method<Side::Right>},
    {"split", "sep maxsplit", split_method<Side::Left>},
    {"splitlines", "keepends", lines},
    {"startswith", "affix start end", matches_end<Side::Left>},
    {"strip", "chars", strip_method<Side::Both>},
    {"swapcase", "", in_case<Case::Swapped>},
    {"title", "", in_case<Case::Title>},
    {"translate", "", nullptr},
    {"upper", "", in_case<Case::Upper>},
    {"zfill", "width", zero_fill},
};

constexpr Builtin kListMethods[] = {
    {"copy", "", copy},
    {"count", "value", count_in_list},
    {"index", "value", index_in_list},
};

constexpr Builtin kDictMethods[] = {
    {"copy", "", copy},
    {"fromkeys", "", nullptr},
    {"get", "key default", get},
    {"items", "", view<List::Type::Items>},
    {"keys", "", view<List::Type::Keys>},
    {"values", "", view<List::Type::Values>},
};

constexpr std::string_view kListMutators[] = {"append", "clear",  "extend",  "insert",
                                              "pop",    "remove", "reverse", "sort"};
constexpr std::string_view kDictMutators[] = {"clear", "pop", "popitem", "setdefault", "update"};

std::optional<Value> bind_method(Budget& budget, const Value& subject, std::string_view name,
                                 std::span<const Builtin> methods, std::span<const std::string_view> mutators) {
    if (const auto mutator = std::ranges::find(mutators, name); mutator != mutators.end()) {
        return Undefined{*mutator, true};
    }
    const Builtin* method = find_builtin(methods, name);
    if (method == nullptr) return std::nullopt;
    const auto call = [method, subject](Arguments& arguments) {
        if (method->run == nullptr) fail("the method {} is not supported", quote(method->name));
        return method->apply(subject, arguments);
    };
    return Value(budget, {.type_name = "method", .call = call, .depth = subject.depth() + 1});
}

}  // namespace

std::optional<Value> find_method(Budget& budget, const Value& subject, std::string_view name) {
    if (subject.is(Kind::Text)) return bind_method(budget, subject, name, kTextMethods, {});
    if (subject.is(Kind::Dict)) return bind_method(budget, subject, name, kDictMethods, kDictMutators);
    if (subject.is(Kind::List) && subject.list().is_indexable()) {
        return bind_method(budget, subject, name, kListMethods, kListMutators);
    }
    return std::nullopt;
}

}  // namespace quern::jinja
