// Filters over lists, dicts and whatever else can be iterated. Those that Jinja writes as generators return one, since
// templates can tell: a generator is true even when empty, has no length, and yields its items once.
#include <algorithm>

#include "base/error.h"
#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/numerals.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;
using Type = List::Type;

bool is_generator(const Value& value) { return value.is(Kind::List) && value.list().type() == Type::Generator; }

/// Follows a path such as "function.name" or "calls.0". Without a path, gives the item itself.
Value follow(Budget& budget, Value item, const Value* path, const Value* fallback = nullptr) {
    if (path == nullptr) return item;
    if (!path->is(Kind::Text)) return item_of(budget, item, *path);
    const Text dot(budget, ".");
    for (const Value& part : split(path->text(), &dot, -1, Side::Left)) {
        const std::string_view name = part.text().view();
        const bool is_index = name.find_first_not_of("0123456789") == std::string_view::npos;
        const auto index = is_index ? parse_integer(name, 10) : std::nullopt;
        item = item_of(budget, item, index ? *index : part);
        if (fallback != nullptr && item.is(Kind::Undefined)) item = *fallback;
    }
    return item;
}

/// What an item is compared by: its attribute at `path`, in lower case unless `case_sensitive` is set.
Value key_of(const Value& item, const Value* path, const Arguments& arguments) {
    Value key = follow(arguments.budget, item, path);
    if (key.is(Kind::Text) && !arguments.flag("case_sensitive")) return change_case(key.text(), Case::Lower);
    return key;
}

Value with_default(const Value& subject, const Arguments& arguments) {
    if (!subject.is(Kind::Undefined) && (subject.truthy() || !arguments.flag("boolean"))) return subject;
    const Value* fallback = arguments.find("default_value");
    return fallback == nullptr ? Text(arguments.budget) : *fallback;
}

Value length(const Value& subject, const Arguments& /*arguments*/) { return length_of(subject); }

Value to_list(const Value& subject, const Arguments& arguments) {
    List list(arguments.budget);
    list.add_all(items_of(arguments.budget, subject).list());
    return list;
}

Value first(const Value& subject, const Arguments& arguments) {
    if (subject.is(Kind::Text)) return item_of(arguments.budget, subject, 0);
    const Value items = is_generator(subject) ? subject.list().draw(1) : items_of(arguments.budget, subject);
    return items.list().empty() ? Undefined{} : items.list()[0];
}

Value last(const Value& subject, const Arguments& arguments) {
    if (subject.is(Kind::Text)) return item_of(arguments.budget, subject, -1);
    if (is_generator(subject)) subject.fail_expected("a list");
    const Value items = items_of(arguments.budget, subject);
    return items.list().empty() ? Undefined{} : items.list()[items.list().size() - 1];
}

Value reverse(const Value& subject, const Arguments& arguments) {
    if (subject.is(Kind::Text)) return slice_of(arguments.budget, subject, None{}, None{}, -1);
    const Value items = items_of(arguments.budget, subject);
    List reversed(arguments.budget, is_generator(subject) ? Type::List : Type::Generator);
    for (size_t i = items.list().size(); i-- > 0;) reversed.add(items.list()[i]);
    return reversed;
}

Value join(const Value& subject, const Arguments& arguments) {
    Budget& budget = arguments.budget;
    const Value items = items_of(budget, subject);
    const Value* separator = arguments.find("d");
    const Value* path = arguments.find_given("attribute");
    Text joined(budget);
    for (const Value& item : items.list()) {
        budget.step();
        if (separator != nullptr && &item != items.list().begin()) append_printed(joined, *separator);
        append_printed(joined, follow(budget, item, path));
    }
    return joined;
}

Value entries(const Value& subject, const Arguments& arguments) {
    List pairs(arguments.budget, Type::Generator);
    if (!subject.is(Kind::Undefined)) pairs.add_all(subject.dict().view(Type::Items));
    return pairs;
}

Value map(const Value& subject, const Arguments& arguments) {
    Budget& budget = arguments.budget;
    List mapped(budget, Type::Generator);
    if (!subject.truthy()) return mapped;
    const Value items = items_of(budget, subject);
    if (arguments.positional.empty()) {
        Arguments lookup = arguments.after(0);
        lookup.bind("map", "attribute default");
        const Value& path = lookup.get("attribute");
        for (const Value& item : items.list()) mapped.add(follow(budget, item, &path, lookup.find_given("default")));
    } else {
        Arguments rest = arguments.after(1);
        const std::string_view name = arguments.positional[0].text().view();
        for (const Value& item : items.list()) mapped.add(filter_named(name).apply(item, rest));
    }
    return mapped;
}

template <bool Keep, bool ByAttribute>
Value choose(const Value& subject, const Arguments& arguments) {
    Budget& budget = arguments.budget;
    List chosen(budget, Type::Generator);
    if (!subject.truthy()) return chosen;
    const List& positional = arguments.positional;
    if (ByAttribute && positional.empty()) fail("the name of an attribute is missing");
    constexpr size_t kTestPosition = ByAttribute ? 1 : 0;
    const Value* test = positional.size() > kTestPosition ? &positional[kTestPosition] : nullptr;
    Arguments rest = arguments.after(kTestPosition + 1);
    const Value items = items_of(budget, subject);
    for (const Value& item : items.list()) {
        budget.step();
        Value verdict = follow(budget, item, ByAttribute ? positional.begin() : nullptr);
        if (test != nullptr) verdict = test_named(test->text().view()).apply(verdict, rest);
        if (verdict.truthy() == Keep) chosen.add(item);
    }
    return chosen;
}

Value sort(const Value& subject, const Arguments& arguments) {
    Budget& budget = arguments.budget;
    const Value items = items_of(budget, subject);
    const Value* attribute = arguments.find_given("attribute");
    const Text comma(budget, ",");
    const List paths = attribute != nullptr && attribute->is(Kind::Text)
                           ? split(attribute->text(), &comma, -1, Side::Left)
                           : List(budget);
    List keys(budget);
    for (const Value& item : items.list()) {
        List key(budget);
        if (paths.empty()) key.add(key_of(item, attribute, arguments));
        for (const Value& path : paths) key.add(key_of(item, &path, arguments));
        keys.add(std::move(key));
    }
    return sorted(items.list(), keys, arguments.flag("reverse"));
}

Value dict_sort(const Value& subject, const Arguments& arguments) {
    const Text* by = arguments.optional_text("by");
    const bool by_value = by != nullptr && by->view() == "value";
    if (by != nullptr && !by_value && by->view() != "key") fail("'dictsort' sorts by 'key' or by 'value'");
    List keys(arguments.budget);
    for (const auto& [key, value] : subject.dict()) keys.add(key_of(by_value ? value : key, nullptr, arguments));
    return sorted(subject.dict().view(Type::Items), keys, arguments.flag("reverse"));
}

Value unique(const Value& subject, const Arguments& arguments) {
    const Value items = items_of(arguments.budget, subject);
    List firsts(arguments.budget, Type::Generator);
    Dict seen(arguments.budget);
    for (const Value& item : items.list()) {
        seen.set(key_of(item, arguments.find_given("attribute"), arguments), None{});
        if (seen.size() > firsts.size()) firsts.add(item);
    }
    return firsts;
}

template <bool Largest>
Value extreme(const Value& subject, const Arguments& arguments) {
    const Value items = items_of(arguments.budget, subject);
    Value best;
    Value best_key;
    for (const Value& item : items.list()) {
        Value key = key_of(item, arguments.find_given("attribute"), arguments);
        if (&item == items.list().begin() || compare(arguments.budget, Largest ? ">" : "<", key, best_key)) {
            best = item;
            best_key = std::move(key);
        }
    }
    return best;
}

Value sum(const Value& subject, const Arguments& arguments) {
    Budget& budget = arguments.budget;
    const Value items = items_of(budget, subject);
    const Value* start = arguments.find("start");
    Value total = start == nullptr ? 0 : *start;
    if (total.is(Kind::Text)) fail("'sum' cannot add strings");
    for (const Value& item : items.list()) {
        budget.step();
        total = calculate(budget, "+", total, follow(budget, item, arguments.find_given("attribute")));
    }
    return total;
}

/// Items [begin, end), filled up to `width` items with the argument `fill_with` if there is one.
List group_of(const List& items, int64_t begin, int64_t end, int64_t width, const Arguments& arguments) {
    List group(arguments.budget);
    for (int64_t i = begin; i < std::min<int64_t>(end, std::ssize(items)); ++i) group.add(items[i]);
    const Value* filler = arguments.find_given("fill_with");
    while (filler != nullptr && std::ssize(group) < width) group.add(*filler);
    return group;
}

int64_t positive(const Arguments& arguments, std::string_view name) {
    const int64_t count = arguments.get(name).index();
    if (count < 1) fail("the argument {} must be at least 1", quote(name));
    return count;
}

Value batch(const Value& subject, const Arguments& arguments) {
    const Value items = items_of(arguments.budget, subject);
    const int64_t width = positive(arguments, "linecount");
    List rows(arguments.budget, Type::Generator);
    for (int64_t begin = 0; begin < std::ssize(items.list()); begin += width) {
        rows.add(group_of(items.list(), begin, begin + width, width, arguments));
    }
    return rows;
}

Value slice(const Value& subject, const Arguments& arguments) {
    const Value items = items_of(arguments.budget, subject);
    const int64_t count = positive(arguments, "slices");
    const int64_t shortest = std::ssize(items.list()) / count;
    const int64_t longer = std::ssize(items.list()) % count;
    const auto start = [&](int64_t column) { return column * shortest + std::min(column, longer); };
    List columns(arguments.budget, Type::Generator);
    for (int64_t i = 0; i < count; ++i)
        columns.add(group_of(items.list(), start(i), start(i + 1), shortest + 1, arguments));
    return columns;
}

Value attribute(const Value& subject, const Arguments& arguments) {
    const Value& name = arguments.get("name");
    const std::string_view spelling = name.text().view();
    // Unlike a dot, this filter does not look among a dict's keys.
    if (subject.is(Kind::Dict)) return find_method(arguments.budget, subject, spelling).value_or(Undefined{});
    return item_of(arguments.budget, subject, name);
}

constexpr Builtin kFilters[] = {
    {"attr", "name", attribute},
    {"batch", "linecount fill_with", batch},
    {"count", "", length},
    {"d", "default_value boolean", with_default},
    {"default", "default_value boolean", with_default},
    {"dictsort", "case_sensitive by reverse", dict_sort},
    {"first", "", first},
    {"items", "", entries},
    {"join", "d attribute", join},
    {"last", "", last},
    {"length", "", length},
    {"list", "", to_list},
    {"map", "*", map},
    {"max", "case_sensitive attribute", extreme<true>},
    {"min", "case_sensitive attribute", extreme<false>},
    {"reject", "*", choose<false, false>},
    {"rejectattr", "*", choose<false, true>},
    {"reverse", "", reverse},
    {"select", "*", choose<true, false>},
    {"selectattr", "*", choose<true, true>},
    {"slice", "slices fill_with", slice},
    {"sort", "reverse case_sensitive attribute", sort},
    {"sum", "attribute start", sum},
    {"unique", "case_sensitive attribute", unique},
};

}  // namespace

std::span<const Builtin> collection_filters() { return kFilters; }

}  // namespace quern::jinja
