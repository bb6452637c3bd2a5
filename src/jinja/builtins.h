// The filters, tests, methods and functions that templates can name.
#pragma once

#include <chrono>
#include <forward_list>
#include <optional>
#include <span>
#include <string_view>

#include "jinja/arguments.h"
#include "jinja/value.h"

namespace quern::jinja {

/// A filter, test or method.
struct Builtin {
    std::string_view name;
    std::string_view parameters;  ///< As `Arguments::bind` takes them.
    Value (*run)(const Value& subject, const Arguments& arguments);

    Value apply(const Value& subject, Arguments& arguments) const;
};

/// Null if there is none of that name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

std::span<const Builtin> text_filters();
std::span<const Builtin> number_filters();
std::span<const Builtin> collection_filters();
std::span<const Builtin> tests();

const Builtin* find_filter(std::string_view name);

/// These fail on a name that Jinja does not have or that is not supported.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);

/// A method of a string, list or dict, bound to `subject`.
std::optional<Value> find_method(Budget& budget, const Value& subject, std::string_view name);

/// Owns every namespace of a rendering, so that namespaces which hold each other are still freed.
using NamespaceStore = std::forward_list<Dict, Metered<Dict>>;

/// transformers refuses attributes that start with an underscore.
void check_namespace_attribute(std::string_view name);

/// `range`, `namespace`, `raise_exception` and the rest, by name.
Dict global_functions(Budget& budget, NamespaceStore& namespaces, std::chrono::system_clock::time_point now);

}  // namespace quern::jinja
