#pragma once

#include <cstdint>
#include <string_view>

#include "jinja/value.h"

namespace quern::jinja {

/// The arguments of one call.
class Arguments {
public:
    explicit Arguments(Budget& owner) : budget(owner), positional(owner), keywords(owner) {}

    /// Checks the arguments against `parameters`, names separated by spaces, after which they can be asked for by name.
    /// "*" accepts anything.
    void bind(std::string_view callee, std::string_view parameters);

    /// Null if left out.
    const Value* find(std::string_view name) const;
    /// Null if left out or none.
    const Value* find_given(std::string_view name) const;
    const Value& get(std::string_view name) const;

    // With defaults, for an argument that is left out or none.
    bool flag(std::string_view name) const;
    int64_t index(std::string_view name, int64_t fallback) const;
    const Text* optional_text(std::string_view name) const;

    /// The same arguments without the first `count` positional ones.
    Arguments after(size_t count) const;

    Budget& budget;
    List positional;
    Dict keywords;

private:
    std::string_view callee_;
    std::string_view parameters_;
};

/// Where `word` is among `words`, which are separated by spaces, or -1.
int word_position(std::string_view words, std::string_view word);

}  // namespace quern::jinja
