// The numerals of JSON that stand for numbers within limits.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "grammar/automaton.h"

namespace quern::grammar {

struct NumberLimits {
    /// A `long double` holds any of JSON's integers and doubles exactly.
    struct Bound {
        long double value;
        bool is_exclusive = false;
    };

    Bound low{-HUGE_VALL};
    Bound high{HUGE_VALL};
    std::vector<long double> steps{};  ///< The number is a multiple of each, in decimal arithmetic.

    void narrow(const NumberLimits& other);
    bool is_possible() const;
    bool allows(long double number) const;
    /// Equal limits, and no others, give equal keys.
    std::string key() const;
};

/// Whether `numerals` can count in this step, which is positive.
bool is_simple_step(long double step);

/// They stay within the limits when they are read as doubles too.
Automaton numerals(const NumberLimits& limits, bool only_integers, Budget& budget);

}  // namespace quern::grammar
