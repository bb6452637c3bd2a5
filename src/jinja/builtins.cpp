#include "jinja/builtins.h"

#include <algorithm>

#include "base/error.h"

namespace quern::jinja {

Value Builtin::apply(const Value& subject, Arguments& arguments) const {
    // `map` can be asked to apply `map`.
    const Budget::Level level(arguments.budget);
    arguments.bind(name, parameters);
    return run(subject, arguments);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
    const auto found = std::ranges::find(table, name, &Builtin::name);
    return found == table.end() ? nullptr : &*found;
}

const Builtin* find_filter(std::string_view name) {
    for (const auto table : {text_filters(), collection_filters(), number_filters()}) {
        if (const Builtin* filter = find_builtin(table, name)) return filter;
    }
    return nullptr;
}

const Builtin& filter_named(std::string_view name) {
    const Builtin* filter = find_filter(name);
    if (filter == nullptr) fail("the filter {} is not supported", quote(name));
    return *filter;
}

const Builtin& test_named(std::string_view name) {
    const Builtin* test = find_builtin(tests(), name);
    if (test == nullptr) fail("the test {} is not supported", quote(name));
    return *test;
}

}  // namespace quern::jinja
