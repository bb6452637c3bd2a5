#include "grammar/schema/numbers.h"

#include <fmt/format.h>

#include <array>
#include <cfloat>
#include <charconv>
#include <optional>

#include "grammar/numbering.h"
#include "grammar/regex.h"

namespace quern::grammar {

namespace {

/// On either side of the point. It is enough for any 64-bit integer, and for any double as Python prints it.
constexpr int kDigits = 20;
constexpr int kMaxModulus = 2500;

struct Decimal {
    std::string whole;
    std::string fraction;

    /// Of the number's magnitude. One with a fraction gets the shortest digits that read back as the same double.
    explicit Decimal(long double number) {
        char text[400];
        number = std::abs(number);
        char* end = number == std::floor(number)
                        ? std::to_chars(text, std::end(text), number, std::chars_format::fixed, 0).ptr
                        : std::to_chars(text, std::end(text), double(number), std::chars_format::fixed).ptr;
        char* point = std::find(text, end, '.');
        whole.assign(text, point);
        fraction.assign(std::min(point + 1, end), end);
    }
    Decimal(std::string before, std::string after) : whole(std::move(before)), fraction(std::move(after)) {}
};

/// A positive number, as `digits` times ten to the power of `scale`. The digits neither start nor end with a zero.
struct Significand {
    std::string digits;
    int scale;

    explicit Significand(const Decimal& number) : digits(number.whole + number.fraction) {
        const int end = static_cast<int>(digits.find_last_not_of('0')) + 1;
        scale = static_cast<int>(number.whole.size()) - end;
        digits.erase(end).erase(0, digits.find_first_not_of('0'));
    }

    int exponent() const { return scale + static_cast<int>(digits.size()) - 1; }
    Decimal mantissa() const { return {digits.substr(0, 1), digits.substr(1)}; }
};

/// The automaton of all that a reader goes through, which has a `State`, `after` and `accepts`.
template <class Reader>
Automaton explored(const Reader& reader, Budget& budget) {
    Automaton result;
    Numbering<typename Reader::State> states;
    states.number({});
    for (int state = 0; state < result.size(); ++state) {
        budget.spend(11);
        result.states[state].accepts = reader.accepts(states[state]);
        for (const char c : std::string_view("0123456789.")) {
            const auto next = reader.after(states[state], c);
            if (!next) continue;
            const int target = states.number(*next);
            if (target == result.size()) result.add_state();
            result.add_edge(state, CharSet(c), target);
        }
    }
    return trimmed(result);
}

/// Reads numerals without sign or exponent that lie between two numbers.
struct RangeReader {
    struct State {
        int whole = 0;      ///< The number of digits read; but 0 after the point.
        int fraction = -1;  ///< Likewise; but -1 before the point.
        bool is_zero = false;
        std::array<int, 2> order{};  ///< The sign of the first difference from each bound's digits.

        auto operator<=>(const State&) const = default;  // NOLINT(modernize-use-nullptr)
    };

    std::array<Decimal, 2> bounds;
    int most_whole;
    int most_fraction;

    std::optional<State> after(State state, char c) const {
        const bool is_whole = state.fraction < 0;
        if (c == '.') return state.whole > 0 ? std::optional(at_point(state)) : std::nullopt;
        if (is_whole ? state.is_zero || state.whole == most_whole : state.fraction == most_fraction) return {};
        state.is_zero = is_whole && state.whole == 0 && c == '0';
        const size_t place = is_whole ? state.whole++ : state.fraction++;
        for (const int side : {0, 1}) {
            const std::string& digits = is_whole ? bounds[side].whole : bounds[side].fraction;
            const char digit = place < digits.size() ? digits[place] : '0';
            if (state.order[side] == 0) state.order[side] = (c > digit) - (c < digit);
            if (is_whole && place >= digits.size()) state.order[side] = 1;
            if (is_whole && std::ssize(digits) > most_whole) state.order[side] = -1;  // which saves states
        }
        return state;
    }

    State at_point(State state) const {
        for (const int side : {0, 1})
            if (state.whole < std::ssize(bounds[side].whole)) state.order[side] = -1;
        return {.fraction = 0, .order = state.order};
    }

    bool accepts(State state) const {
        if (state.whole == 0 && state.fraction <= 0) return false;
        if (state.whole > 0) state = at_point(state);
        const bool falls_short = bounds[0].fraction.find_first_not_of('0', state.fraction) != std::string::npos;
        return (state.order[0] > 0 || (state.order[0] == 0 && !falls_short)) && state.order[1] <= 0;
    }
};

/// Reads multiples of `modulus` times ten to the power of `scale`.
struct MultipleReader {
    struct State {
        int remainder = 0;  ///< Of the digits read, without the `zeros`.
        int zeros = -1;     ///< The last digits, up to `scale` of them; but -1 while all digits are zero.
        int fraction = -1;

        auto operator<=>(const State&) const = default;  // NOLINT(modernize-use-nullptr)
    };

    explicit MultipleReader(const Significand& step) : modulus(std::stoi(step.digits)), scale(step.scale) {}

    int modulus;
    int scale;

    std::optional<State> after(State state, char c) const {
        if (c == '.') return state.fraction < 0 ? std::optional(State{state.remainder, state.zeros, 0}) : std::nullopt;
        if (state.fraction >= std::max(-scale, 0)) return c == '0' ? std::optional(state) : std::nullopt;
        if (state.fraction >= 0) ++state.fraction;
        if (c == '0' && state.zeros < 0) return state;
        if (c == '0' && state.zeros < scale) return State{state.remainder, state.zeros + 1, state.fraction};
        const int shift = c == '0' ? 1 : std::max(state.zeros, 0) + 1;
        return State{(shifted(state.remainder, shift) + c - '0') % modulus, c == '0' ? state.zeros : 0, state.fraction};
    }

    bool accepts(State state) const {
        if (state.zeros < 0) return true;
        return state.zeros >= scale && shifted(state.remainder, -scale - std::max(state.fraction, 0)) == 0;
    }

    int shifted(int remainder, int places) const {
        for (; places > 0; --places) remainder = remainder * 10 % modulus;
        return remainder;
    }
};

Automaton exponents(int least, int most, Budget& budget) {
    const auto signed_range = [&](std::string_view sign, int low, int high) {
        if (low > high) return Automaton();
        const Automaton digits = explored(RangeReader{{Decimal(low), Decimal(high)}, 3, 0}, budget);
        return followed_by(regex_matching(fmt::format("[eE]{}0?", sign), budget), digits, budget);
    };
    return either(signed_range("\\+?", std::max(least, 0), most), signed_range("-", std::max(-most, 1), -least),
                  budget);
}

/// With one digit before the point, which is not a zero.
Automaton scientific(long double least, long double most, Budget& budget) {
    least = std::max(least, static_cast<long double>(DBL_TRUE_MIN));
    if (least > most) return {};
    const Significand low{Decimal(least)};
    const Significand high{Decimal(most)};
    const auto part = [&](const Decimal& from, const Decimal& to, int first, int last) {
        return followed_by(explored(RangeReader{{from, to}, 1, kDigits}, budget), exponents(first, last, budget),
                           budget);
    };
    if (low.exponent() == high.exponent()) return part(low.mantissa(), high.mantissa(), low.exponent(), low.exponent());
    const Decimal one(1);
    const Decimal ten(10);
    const Automaton ends = either(part(low.mantissa(), ten, low.exponent(), low.exponent()),
                                  part(one, high.mantissa(), high.exponent(), high.exponent()), budget);
    return either(ends, part(one, ten, low.exponent() + 1, high.exponent() - 1), budget);
}

Automaton magnitudes(long double least, long double most, const NumberLimits& limits, bool only_integers,
                     Budget& budget) {
    if (least > most) return {};
    RangeReader range{{Decimal(least), Decimal(most)}, kDigits, only_integers ? 0 : kDigits};
    if (!only_integers) {
        // A double with more digits could be rounded to one that is no multiple.
        for (const long double step : limits.steps) {
            const int places = static_cast<int>(Decimal(step).fraction.size());
            range.most_whole = std::min(range.most_whole, std::max(DBL_DIG - places, 1));
        }
    }
    if (only_integers) range.most_whole = std::max<int>(kDigits, range.bounds[0].whole.size() + 1);

    Automaton result = explored(range, budget);
    for (const long double step : limits.steps)
        result = both(result, explored(MultipleReader(Significand(Decimal(step))), budget), budget);
    if (only_integers || !limits.steps.empty()) return result;
    return either(result, scientific(least, most, budget), budget);
}

/// The lowest integer or finite double that is not below a bound.
long double lowest(NumberLimits::Bound bound, bool only_integers) {
    if (bound.value < -DBL_MAX) return -DBL_MAX;
    if (only_integers) return std::ceil(bound.is_exclusive ? std::nextafter(bound.value, HUGE_VALL) : bound.value);
    const auto nearest = static_cast<double>(bound.value);
    const bool is_inside = nearest > bound.value || (nearest == bound.value && !bound.is_exclusive);
    return is_inside ? nearest : std::nextafter(nearest, HUGE_VAL);
}

bool is_multiple(long double number, long double step) {
    if (number == 0) return true;
    const Significand value{Decimal(number)};
    const MultipleReader divisor{Significand(Decimal(step))};
    int remainder = 0;
    for (const char digit : value.digits) remainder = (remainder * 10 + digit - '0') % divisor.modulus;
    return value.scale >= divisor.scale && divisor.shifted(remainder, value.scale - divisor.scale) == 0;
}

}  // namespace

void NumberLimits::narrow(const NumberLimits& other) {
    if (other.low.value > low.value || (other.low.value == low.value && other.low.is_exclusive)) low = other.low;
    if (other.high.value < high.value || (other.high.value == high.value && other.high.is_exclusive)) high = other.high;
    steps.insert(steps.end(), other.steps.begin(), other.steps.end());
    make_set(steps);
}

bool NumberLimits::is_possible() const {
    return low.is_exclusive || high.is_exclusive ? low.value < high.value : low.value <= high.value;
}

bool NumberLimits::allows(long double number) const {
    return (low.is_exclusive ? number > low.value : number >= low.value) &&
           (high.is_exclusive ? number < high.value : number <= high.value) &&
           std::ranges::all_of(steps, [&](long double step) { return is_multiple(number, step); });
}

std::string NumberLimits::key() const {
    return fmt::format("{:a} {} {:a} {} {:a}", low.value, low.is_exclusive, high.value, high.is_exclusive,
                       fmt::join(steps, " "));
}

bool is_simple_step(long double step) {
    const Significand parts{Decimal(step)};
    return parts.digits.size() < 9 && std::stoi(parts.digits) <= kMaxModulus && std::abs(parts.scale) <= kDigits;
}

Automaton numerals(const NumberLimits& limits, bool only_integers, Budget& budget) {
    const long double low = lowest(limits.low, only_integers);
    const long double high = -lowest({-limits.high.value, limits.high.is_exclusive}, only_integers);
    Automaton positive = magnitudes(std::max(low, 0.0L), high, limits, only_integers, budget);
    if (low >= 0) return positive;
    const Automaton negative =
        low == -high ? positive : magnitudes(std::max(-high, 0.0L), -low, limits, only_integers, budget);
    return either(positive, followed_by(one_of({U"-"}, budget), negative, budget), budget);
}

}  // namespace quern::grammar
