// A JSON Schema, checked and read into plain structures.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/builder.h"
#include "grammar/schema/formats.h"
#include "grammar/schema/numbers.h"

namespace quern::grammar {

/// A bit for each kind of value.
using Types = unsigned;

constexpr Types kNull = 1;
constexpr Types kBoolean = 2;
constexpr Types kInteger = 4;
constexpr Types kFraction = 8;
constexpr Types kString = 16;
constexpr Types kArray = 32;
constexpr Types kObject = 64;
constexpr Types kNumber = kInteger | kFraction;
constexpr Types kAnyType = 127;

/// What can be said of a value without looking inside it.
struct Limits {
    Types types = kAnyType;
    NumberLimits numbers;
    Count length;
    Count items;
    Count properties;

    void narrow(const Limits& other);
};

struct Pattern {
    std::string source;
    Automaton sure;   ///< The texts that match it in both dialects.
    Automaton maybe;  ///< And in either, which only `patternProperties` needs.
};

/// The keywords of one schema, without those of the schemas inside it.
struct Keywords {
    /// Those of `anyOf` or `oneOf`. `$ref`, and each entry of `allOf`, is a single alternative.
    struct Alternatives {
        std::vector<const Keywords*> schemas;
        bool is_exclusive = false;
    };
    struct Enumeration {
        std::vector<const Json*> values;
        std::set<std::string> keys;  ///< From `equality_key`.
    };
    /// A keyword that cannot be enforced. It matters only to values of these types.
    struct Refusal {
        Types types;
        std::string keyword;
        std::string reason;
    };

    std::string path;
    Limits limits;
    bool is_nullable = false;
    std::vector<Enumeration> enumerations;
    std::vector<Alternatives> combined;
    size_t combined_before_properties = 0;  ///< Their properties come before its own.
    std::vector<Refusal> refusals;

    std::optional<Pattern> pattern;
    std::optional<Format> format;

    std::vector<const Keywords*> first_items;
    const Keywords* other_items = nullptr;

    std::vector<std::string> property_order;
    std::map<std::string, const Keywords*> properties;
    std::vector<std::pair<Pattern, const Keywords*>> pattern_properties;
    const Keywords* other_properties = nullptr;
    const Keywords* property_names = nullptr;
    std::vector<std::string> required;
};

/// The root, and then every schema that it leads to. They point into the JSON. Unless the schema is strict, they have
/// no refusals.
std::deque<Keywords> read_keywords(const Schema& schema, Budget& budget);

[[noreturn]] void refuse(const std::string& path, std::string_view reason);

}  // namespace quern::grammar
