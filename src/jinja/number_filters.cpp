// Filters that make numbers.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/numerals.h"
#include "jinja/operators.h"
#include "jinja/strings.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

/// Without the space around it, and with every script's digits as ASCII.
Text numeral_in(const Text& text) {
    const Text stripped = strip(text, Side::Both, nullptr);
    Text numeral(text.budget());
    for (const Character character : stripped) {
        if (is_decimal(character.code)) {
            numeral.append(std::to_string(decimal_value(character.code)));
        } else {
            numeral.append(stripped, character);
        }
    }
    return numeral;
}

std::optional<double> real_in(const Value& subject) {
    subject.require_defined();
    if (subject.is(Kind::Text)) return parse_real(numeral_in(subject.text()).view());
    return subject.is_number() ? std::optional(subject.real()) : std::nullopt;
}

Value to_float(const Value& subject, const Arguments& arguments) {
    if (const std::optional<double> number = real_in(subject)) return *number;
    const Value* fallback = arguments.find("default");
    return fallback == nullptr ? 0.0 : *fallback;
}

Value to_int(const Value& subject, const Arguments& arguments) {
    if (subject.is_integral()) return subject.integer();
    if (subject.is(Kind::Text)) {
        const auto number = parse_integer(numeral_in(subject.text()).view(), arguments.index("base", 10));
        if (number) return *number;
    }
    if (const std::optional<double> number = real_in(subject); number && std::isfinite(*number)) {
        return to_integer(*number);
    }
    const Value* fallback = arguments.find("default");
    return fallback == nullptr ? 0 : *fallback;
}

Value absolute(const Value& subject, const Arguments& /*arguments*/) {
    if (!subject.is_integral()) return std::abs(subject.real());
    return subject.integer() < 0 ? negate(subject) : subject.integer();
}

Value round_number(const Value& subject, const Arguments& arguments) {
    const int64_t places = std::clamp<int64_t>(arguments.index("precision", 0), -308, 308);
    const Text* given_method = arguments.optional_text("method");
    const std::string_view method = given_method == nullptr ? "common" : given_method->view();
    const double number = subject.real();
    const double scale = std::pow(10.0, static_cast<double>(std::abs(places)));
    const double scaled = places < 0 ? number / scale : number * scale;
    const auto unscaled = [&](double whole) { return places < 0 ? whole * scale : whole / scale; };
    // Python's `ceil` and `floor` give integers, which have no negative zero; adding zero removes it.
    if (method == "ceil") return unscaled(std::ceil(scaled) + 0.0);
    if (method == "floor") return unscaled(std::floor(scaled) + 0.0);
    if (method != "common") fail("'round' has no method {}", quote(method));
    if (places < 0) {
        const double rounded = unscaled(std::nearbyint(scaled));
        return subject.is_integral() ? Value(to_integer(rounded)) : rounded;
    }
    if (subject.is_integral()) return subject.integer();
    // Through decimal digits, as Python goes: scaling would take 2.675, which is stored as 2.67499..., up to 2.68.
    const std::string digits = fmt::format("{:.{}f}", number, places);
    arguments.budget.step(digits.size());
    return parse_real(digits).value_or(number);
}

constexpr Builtin kFilters[] = {
    {"abs", "", absolute},
    {"float", "default", to_float},
    {"int", "default base", to_int},
    {"round", "precision method", round_number},
};

}  // namespace

std::span<const Builtin> number_filters() { return kFilters; }

}  // namespace quern::jinja
