// Python's operators.
#pragma once

#include <string_view>

#include "jinja/value.h"

namespace quern::jinja {

/// `symbol` is one of + - * / // % ** and Jinja's ~.
Value calculate(Budget& budget, std::string_view symbol, const Value& left, const Value& right);
/// `symbol` is one of == != < <= > >=, "in" and "not in".
bool compare(Budget& budget, std::string_view symbol, const Value& left, const Value& right);
Value negate(const Value& number);
/// Rounds towards zero.
Integer to_integer(double number);

/// `items` in the order of their `keys`. Equal ones keep their order.
List sorted(const List& items, const List& keys, bool descending);

}  // namespace quern::jinja
