#include "jinja/evaluator.h"

#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/operators.h"

namespace quern::jinja {

namespace {

using Kind = Expression::Kind;

void add_keyword(Arguments& arguments, const Value& name, const Value& value) {
    const std::string_view spelling = name.text().view();
    if (arguments.keywords.find(name) != nullptr) fail("the argument {} is given twice", quote(spelling));
    arguments.keywords.set(name, value);
}

}  // namespace

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
    line_ = expression.line;
    const Budget::Level level(budget_);
    switch (expression.kind) {
        case Kind::None: return None{};
        case Kind::Bool: return expression.integer != 0;
        case Kind::Integer: return expression.integer;
        case Kind::Float: return expression.real;
        case Kind::String: return Text(budget_, expression.text);
        case Kind::Name: return scope.get(expression.text);
        case Kind::List: return list(expression, scope, List::Type::List);
        case Kind::Tuple: return list(expression, scope, List::Type::Tuple);
        case Kind::Dict: return dict(expression, scope);
        case Kind::Attribute:
        case Kind::Sign:
        case Kind::Not: return unary(expression, scope);
        case Kind::Item:
        case Kind::Arithmetic: return binary(expression, scope);
        case Kind::Slice: return slice(expression, scope);
        case Kind::Call: return call(expression, scope, nullptr);
        case Kind::Filter:
        case Kind::Test: return builtin(expression, scope);
        case Kind::Comparisons: return comparisons(expression, scope);
        case Kind::And:
        case Kind::Or:
        case Kind::Conditional: return choice(expression, scope);
        case Kind::Labelled: break;
    }
    return operand(expression, 0, scope);
}

Value Evaluator::operand(const Expression& expression, size_t index, const Scope& scope) {
    Value value = evaluate(*expression.operands[index], scope);
    line_ = expression.line;
    return value;
}

Value Evaluator::list(const Expression& expression, const Scope& scope, List::Type type) {
    List items(budget_, type);
    for (size_t i = 0; i < expression.operands.size(); ++i) items.add(operand(expression, i, scope));
    return items;
}

Value Evaluator::dict(const Expression& expression, const Scope& scope) {
    Dict entries(budget_);
    for (size_t i = 0; i < expression.operands.size(); i += 2) {
        Value key = operand(expression, i, scope);
        entries.set(std::move(key), operand(expression, i + 1, scope));
    }
    return entries;
}

Value Evaluator::unary(const Expression& expression, const Scope& scope) {
    const Value value = operand(expression, 0, scope);
    if (expression.kind == Kind::Attribute) return attribute_of(budget_, value, expression.text);
    if (expression.kind == Kind::Not) return !value.truthy();
    return expression.text == "-" ? negate(value) : negate(negate(value));
}

Value Evaluator::binary(const Expression& expression, const Scope& scope) {
    const Value left = operand(expression, 0, scope);
    const Value right = operand(expression, 1, scope);
    if (expression.kind == Kind::Arithmetic) return calculate(budget_, expression.text, left, right);
    const Expression& key = *expression.operands[1];
    return item_of(budget_, left, right, key.kind == Kind::String ? key.text : std::string_view());
}

Value Evaluator::slice(const Expression& expression, const Scope& scope) {
    const Value operands = list(expression, scope, List::Type::Tuple);
    const List& parts = operands.list();
    return slice_of(budget_, parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::call(const Expression& expression, const Scope& scope, const Value* caller) {
    const Value callee = operand(expression, 0, scope);
    Arguments arguments = arguments_of(expression, scope);
    if (caller != nullptr) add_keyword(arguments, Text(budget_, "caller"), *caller);
    if (!callee.object().call) callee.fail_expected("a function");
    return callee.object().call(arguments);
}

Value Evaluator::builtin(const Expression& expression, const Scope& scope) {
    const Value subject = operand(expression, 0, scope);
    Arguments arguments = arguments_of(expression, scope);
    const Builtin& named =
        expression.kind == Kind::Filter ? filter_named(expression.text) : test_named(expression.text);
    return named.apply(subject, arguments);
}

Value Evaluator::comparisons(const Expression& expression, const Scope& scope) {
    Value left = operand(expression, 0, scope);
    for (size_t i = 1; i < expression.operands.size(); ++i) {
        Value right = operand(expression, i, scope);
        if (!compare(budget_, expression.operands[i]->text, left, right)) return false;
        left = std::move(right);
    }
    return true;
}

Value Evaluator::choice(const Expression& expression, const Scope& scope) {
    if (expression.kind == Kind::Conditional) {
        if (operand(expression, 1, scope).truthy()) return operand(expression, 0, scope);
        return expression.operands.size() > 2 ? operand(expression, 2, scope) : Undefined{};
    }
    Value left = operand(expression, 0, scope);
    if (left.truthy() == (expression.kind == Kind::Or)) return left;
    return operand(expression, 1, scope);
}

Arguments Evaluator::arguments_of(const Expression& expression, const Scope& scope) {
    Arguments arguments(budget_);
    for (size_t i = 1; i < expression.operands.size(); ++i) {
        const Expression& argument = *expression.operands[i];
        Value value = operand(expression, i, scope);
        if (argument.kind != Kind::Labelled) {
            arguments.positional.add(std::move(value));
        } else if (argument.text == "*") {
            arguments.positional.add_all(items_of(budget_, value).list());
        } else if (argument.text == "**") {
            for (const Dict::Entry& entry : value.dict()) add_keyword(arguments, entry.key, entry.value);
        } else {
            add_keyword(arguments, Text(budget_, argument.text), value);
        }
    }
    return arguments;
}

}  // namespace quern::jinja
