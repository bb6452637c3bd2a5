#include "jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "base/error.h"
#include "jinja/access.h"
#include "jinja/formatting.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

[[noreturn]] void fail_operands(std::string_view symbol, const Value& left, const Value& right) {
    left.require_defined();
    right.require_defined();
    fail("cannot apply {} to {} and {}", quote(symbol), left.type_name(), right.type_name());
}

void refuse_overflow(bool overflows) {
    if (overflows) fail("an integer passes the limit of 128 bits");
}

Integer multiply(Integer a, Integer b) {
    Integer product = 0;
    refuse_overflow(__builtin_mul_overflow(a, b, &product));
    return product;
}

Integer power(Integer base, Integer exponent) {
    Integer result = 1;
    for (; exponent > 0; exponent >>= 1) {
        if ((exponent & 1) != 0) result = multiply(result, base);
        if (exponent > 1) base = multiply(base, base);
    }
    return result;
}

Integer calculate_integers(std::string_view symbol, Integer a, Integer b) {
    if (symbol == "*") return multiply(a, b);
    if (symbol == "**") return power(a, b);
    if (symbol == "+" || symbol == "-") {
        Integer result = 0;
        refuse_overflow(symbol == "+" ? __builtin_add_overflow(a, b, &result) : __builtin_sub_overflow(a, b, &result));
        return result;
    }
    // The processor would trap on the lowest integer divided by -1.
    if (b == -1) return symbol == "%" ? 0 : multiply(a, b);
    // Python rounds quotients down, so a remainder has the divisor's sign.
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    if (symbol == "%") return a % b + (rounded_up ? b : 0);
    return a / b - (rounded_up ? 1 : 0);
}

double calculate_reals(std::string_view symbol, double a, double b) {
    if (symbol == "+") return a + b;
    if (symbol == "-") return a - b;
    if (symbol == "*") return a * b;
    if (symbol == "/") return a / b;
    if (symbol == "**") {
        const double result = std::pow(a, b);
        if (!std::isfinite(result) && std::isfinite(a) && std::isfinite(b)) fail("a power has no real value in range");
        return result;
    }
    double remainder = std::fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
    return symbol == "%" ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value calculate_numbers(std::string_view symbol, const Value& left, const Value& right) {
    if ((symbol == "/" || symbol == "//" || symbol == "%") && !right.truthy()) fail("division by zero");
    const bool makes_fraction = symbol == "/" || (symbol == "**" && right.real() < 0);
    if (left.is_integral() && right.is_integral() && !makes_fraction) {
        return calculate_integers(symbol, left.integer(), right.integer());
    }
    return calculate_reals(symbol, left.real(), right.real());
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::List) && value.list().is_list_or_tuple(); }

bool are_like_lists(const Value& left, const Value& right) {
    return is_list_or_tuple(left) && is_list_or_tuple(right) && left.list().type() == right.list().type();
}

Text concatenate(const Text& left, const Text& right) {
    Text joined(left.budget());
    joined.reserve(left.size() + right.size());
    joined.append(left);
    joined.append(right);
    return joined;
}

Value add(Budget& budget, const Value& left, const Value& right) {
    if (left.is(Kind::Text) && right.is(Kind::Text)) {
        if (!left.text().is_markup() && !right.text().is_markup()) return concatenate(left.text(), right.text());
        Text sum = concatenate(escape_html(left.text()), escape_html(right.text()));
        sum.set_markup(true);
        return sum;
    }
    if (!are_like_lists(left, right)) fail_operands("+", left, right);
    List sum(budget, left.list().type());
    sum.add_all(left.list());
    sum.add_all(right.list());
    return sum;
}

Value repeat_sequence(Budget& budget, const Value& sequence, const Value& times) {
    const int64_t count = times.index();
    if (sequence.is(Kind::Text)) return repeat(sequence.text(), count);
    if (!is_list_or_tuple(sequence)) fail_operands("*", sequence, times);
    List repeated(budget, sequence.list().type());
    for (int64_t i = 0; i < count && !sequence.list().empty(); ++i) repeated.add_all(sequence.list());
    return repeated;
}

std::partial_ordering order(Budget& budget, std::string_view symbol, const Value& left, const Value& right) {
    budget.step();
    if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
    if (left.is_number() && right.is_number()) return left.real() <=> right.real();
    if (left.is(Kind::Text) && right.is(Kind::Text)) {
        budget.scan(std::min(left.text().size(), right.text().size()));
        return left.text().view() <=> right.text().view();  // UTF-8 sorts as its code points do
    }
    if (!are_like_lists(left, right)) fail_operands(symbol, left, right);
    const List& a = left.list();
    const List& b = right.list();
    for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
        if (!equal(budget, a[i], b[i])) return order(budget, symbol, a[i], b[i]);
    }
    return a.size() <=> b.size();
}

bool contains(Budget& budget, const Value& container, const Value& item) {
    if (container.is(Kind::Text)) return container.text().find(item.text().view()) != Text::kNowhere;
    if (container.is(Kind::Dict)) return container.dict().find(item) != nullptr;
    const Value items = items_of(budget, container);
    return std::ranges::any_of(items.list(), [&](const Value& other) { return equal(budget, item, other); });
}

}  // namespace

Value calculate(Budget& budget, std::string_view symbol, const Value& left, const Value& right) {
    if (symbol == "~") return concatenate(printed(budget, left).text(), printed(budget, right).text());
    if (left.is_number() && right.is_number()) return calculate_numbers(symbol, left, right);
    if (symbol == "+") return add(budget, left, right);
    if (symbol == "*" && right.is_integral()) return repeat_sequence(budget, left, right);
    if (symbol == "*" && left.is_integral()) return repeat_sequence(budget, right, left);
    if (symbol == "%" && left.is(Kind::Text)) return format_with_percent(left.text(), right);
    fail_operands(symbol, left, right);
}

bool compare(Budget& budget, std::string_view symbol, const Value& left, const Value& right) {
    if (symbol == "==") return equal(budget, left, right);
    if (symbol == "!=") return !equal(budget, left, right);
    if (symbol == "in") return contains(budget, right, left);
    if (symbol == "not in") return !contains(budget, right, left);
    const std::partial_ordering ordering = order(budget, symbol, left, right);
    if (std::is_eq(ordering)) return symbol.ends_with('=');
    return symbol.starts_with('<') ? std::is_lt(ordering) : std::is_gt(ordering);
}

Value negate(const Value& number) {
    if (number.is_integral()) return multiply(number.integer(), -1);
    return -number.real();
}

Integer to_integer(double number) {
    refuse_overflow(!(std::abs(number) < 0x1p127));
    return static_cast<Integer>(number);
}

List sorted(const List& items, const List& keys, bool descending) {
    Budget& budget = items.budget();
    MeteredVector<size_t> positions(items.size(), budget);
    std::iota(positions.begin(), positions.end(), size_t{0});
    std::stable_sort(positions.begin(), positions.end(),
                     [&](size_t a, size_t b) { return compare(budget, descending ? ">" : "<", keys[a], keys[b]); });
    List result(budget);
    for (const size_t position : positions) result.add(items[position]);
    return result;
}

}  // namespace quern::jinja
