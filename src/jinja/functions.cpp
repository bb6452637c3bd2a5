// The functions that every template can call: Jinja's, and the two that transformers adds.
#include "base/error.h"
#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/formatting.h"
#include "jinja/printing.h"
#include "jinja/refusal.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

Value range(Arguments& arguments) {
    constexpr size_t kLongest = 100'000;  // the limit of Jinja's sandbox
    arguments.bind("range", "start stop step");
    const bool has_start = arguments.find("stop") != nullptr;
    const Integer start = has_start ? arguments.get("start").integer() : 0;
    const Integer stop = arguments.get(has_start ? "stop" : "start").integer();
    const Integer step = arguments.find("step") == nullptr ? 1 : arguments.get("step").integer();
    if (step == 0) fail("a range's step cannot be zero");
    List numbers(arguments.budget, List::Type::Range);
    for (Integer number = start; step > 0 ? number < stop : number > stop;) {
        if (numbers.size() == kLongest) fail("a range passes the limit of {} items", kLongest);
        numbers.add(number);
        if (__builtin_add_overflow(number, step, &number)) break;
    }
    return numbers;
}

/// Python's `dict(pairs_or_dict, **keywords)`.
Dict make_dict(const Arguments& arguments) {
    Budget& budget = arguments.budget;
    if (arguments.positional.size() > 1) fail("a dict is made from at most one positional argument");
    Dict dict(budget);
    for (const Value& source : arguments.positional) {
        source.require_defined();
        const Value pairs = source.is(Kind::Dict) ? source.dict().view(List::Type::Items) : items_of(budget, source);
        for (const Value& item : pairs.list()) {
            const Value pair = items_of(budget, item);
            if (pair.list().size() != 2) fail("a dict is made from pairs");
            dict.set(pair.list()[0], pair.list()[1]);
        }
    }
    for (const auto& [name, value] : arguments.keywords) dict.set(name, value);
    return dict;
}

Value dict_from_keys(Arguments& arguments) {
    arguments.bind("fromkeys", "iterable value");
    const Value keys = items_of(arguments.budget, arguments.get("iterable"));
    const Value* value = arguments.find("value");
    Dict dict(arguments.budget);
    for (const Value& key : keys.list()) dict.set(key, value == nullptr ? None{} : *value);
    return dict;
}

Value function(Budget& budget, std::function<Value(Arguments&)> call, int depth = 1) {
    return {budget, {.type_name = "function", .call = std::move(call), .depth = depth}};
}

Value dict_function(Budget& budget) {
    const auto attribute = [&budget](std::string_view name) {
        return name == "fromkeys" ? function(budget, dict_from_keys) : Undefined{};
    };
    return {budget, {.type_name = "function", .call = make_dict, .attribute = attribute}};
}

/// A function that gives nothing the first time, and the separator ever after.
Value joiner(Arguments& arguments) {
    Budget& budget = arguments.budget;
    arguments.bind("joiner", "sep");
    const Value separator = arguments.find("sep") == nullptr ? Text(budget, ", ") : arguments.get("sep");
    const auto next = [separator, used = false](Arguments& none) mutable {
        none.bind("joiner", "");
        return std::exchange(used, true) ? separator : Text(none.budget);
    };
    return function(budget, next, separator.depth() + 1);
}

Value cycler(Arguments& arguments) {
    Budget& budget = arguments.budget;
    if (arguments.positional.empty()) fail("'cycler' needs at least one item");
    const Value items = arguments.after(0).positional;
    const auto position = make_metered<size_t>(budget, 0);
    const auto next = [items, position](Arguments& /*arguments*/) {
        return items.list()[std::exchange(*position, (*position + 1) % items.list().size())];
    };
    const auto reset = [position](Arguments& /*arguments*/) {
        *position = 0;
        return None{};
    };
    const auto attribute = [=, &budget](std::string_view name) -> Value {
        if (name == "current") return items.list()[*position];
        if (name == "next") return function(budget, next, items.depth() + 1);
        return name == "reset" ? function(budget, reset) : Undefined{};
    };
    return {budget, {.type_name = "cycler", .call = {}, .attribute = attribute, .depth = items.depth() + 1}};
}

Value raise_exception(Arguments& arguments) {
    // Longer than `quote` allows, since the template's own words are all that the user has to go on.
    constexpr size_t kLongest = 400;
    arguments.bind("raise_exception", "message");
    const Value message = printed(arguments.budget, arguments.get("message"));
    std::string line;
    for (const Character character : message.text()) {
        if (line.size() >= kLongest) throw Refusal(line + "...");
        line += is_printable(character.code) ? encode_utf8(character.code) : " ";
    }
    throw Refusal(line);
}

Value lipsum(Arguments& /*arguments*/) { fail("the function 'lipsum' is not supported"); }

}  // namespace

void check_namespace_attribute(std::string_view name) {
    if (name.starts_with('_')) fail("a namespace cannot hold {}, which starts with an underscore", quote(name));
}

Dict global_functions(Budget& budget, NamespaceStore& namespaces, std::chrono::system_clock::time_point now) {
    const auto make_namespace = [&namespaces](Arguments& arguments) {
        Dict& attributes = namespaces.emplace_front(make_dict(arguments));
        for (const Dict::Entry& entry : attributes) {
            if (entry.key.is(Kind::Text)) check_namespace_attribute(entry.key.text().view());
        }
        return Namespace{&attributes};
    };
    const auto strftime_now = [now](Arguments& arguments) {
        arguments.bind("strftime_now", "format");
        return format_time(arguments.get("format").text(), now);
    };
    Dict functions(budget);
    functions.set(Text(budget, "cycler"), function(budget, cycler));
    functions.set(Text(budget, "dict"), dict_function(budget));
    functions.set(Text(budget, "joiner"), function(budget, joiner));
    functions.set(Text(budget, "lipsum"), function(budget, lipsum));
    functions.set(Text(budget, "namespace"), function(budget, make_namespace));
    functions.set(Text(budget, "raise_exception"), function(budget, raise_exception));
    functions.set(Text(budget, "range"), function(budget, range));
    functions.set(Text(budget, "strftime_now"), function(budget, strftime_now));
    return functions;
}

}  // namespace quern::jinja
