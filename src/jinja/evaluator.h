#pragma once

#include "jinja/arguments.h"
#include "jinja/scope.h"
#include "jinja/syntax.h"

namespace quern::jinja {

/// Works out the values of expressions.
class Evaluator {
public:
    /// Keeps `line` at the line being worked on, for errors.
    Evaluator(Budget& budget, int& line) : budget_(budget), line_(line) {}

    Value evaluate(const Expression& expression, const Scope& scope);
    /// A call, with the body of a `call` block if `caller` is not null.
    Value call(const Expression& expression, const Scope& scope, const Value* caller);

private:
    Value operand(const Expression& expression, size_t index, const Scope& scope);
    Value list(const Expression& expression, const Scope& scope, List::Type type);
    Value dict(const Expression& expression, const Scope& scope);
    Value unary(const Expression& expression, const Scope& scope);
    Value binary(const Expression& expression, const Scope& scope);
    Value slice(const Expression& expression, const Scope& scope);
    Value builtin(const Expression& expression, const Scope& scope);
    Value comparisons(const Expression& expression, const Scope& scope);
    Value choice(const Expression& expression, const Scope& scope);
    Arguments arguments_of(const Expression& expression, const Scope& scope);

    Budget& budget_;
    int& line_;
};

}  // namespace quern::jinja
