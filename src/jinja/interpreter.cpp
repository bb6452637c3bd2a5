#include "jinja/interpreter.h"

#include <algorithm>

#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/loop.h"
#include "jinja/printing.h"

namespace quern::jinja {

using Kind = Statement::Kind;

Text Interpreter::render(const Statements& statements, Scope& scope) {
    Text out(budget_);
    run(statements, scope, out);
    return out;
}

Interpreter::Flow Interpreter::run(const Statements& statements, Scope& scope, Text& out) {
    for (const Statement& statement : statements) {
        if (const Flow flow = run(statement, scope, out); flow != Flow::Onward) return flow;
    }
    return Flow::Onward;
}

Interpreter::Flow Interpreter::run(const Statement& statement, Scope& scope, Text& out) {
    line_ = statement.line;
    const Budget::Level level(budget_);
    switch (statement.kind) {
        case Kind::If: return run_if(statement, scope, out);
        case Kind::For: return run_for(statement, evaluator_.evaluate(*statement.value, scope), 0, scope, out);
        case Kind::Break: return Flow::Break;
        case Kind::Continue: return Flow::Continue;
        case Kind::SetBlock:
        case Kind::FilterBlock: return run_captured(statement, scope, out);
        case Kind::With: return run_with(statement, scope, out);
        default: run_simple(statement, scope, out); return Flow::Onward;
    }
}

void Interpreter::run_simple(const Statement& statement, Scope& scope, Text& out) {
    switch (statement.kind) {
        case Kind::Data: return out.append(statement.text);
        case Kind::Print: return append_printed(out, evaluator_.evaluate(*statement.value, scope));
        case Kind::Set: return assign(*statement.target, evaluator_.evaluate(*statement.value, scope), scope);
        case Kind::Macro: return scope.set(statement.text, define_macro(statement, scope));
        default: {
            QUERN_ASSERT(statement.kind == Kind::CallBlock);
            const Value caller = define_macro(statement, scope);
            out.append(evaluator_.call(*statement.value, scope, &caller).text());
        }
    }
}

Interpreter::Flow Interpreter::run_if(const Statement& statement, Scope& scope, Text& out) {
    for (const Statement& branch : statement.body) {
        if (!branch.condition || evaluator_.evaluate(*branch.condition, scope).truthy()) {
            return run(branch.body, scope, out);
        }
    }
    return Flow::Onward;
}

Interpreter::Flow Interpreter::run_for(const Statement& statement, const Value& iterable, int depth, const Scope& scope,
                                       Text& out) {
    const auto accepts = [&](const Value& item) {
        Scope trial(budget_, &scope);
        assign(*statement.target, item, trial);
        return evaluator_.evaluate(*statement.condition, trial).truthy();
    };
    const auto recurse = [&](const Value& items) -> Value {
        Text text(budget_);
        run_for(statement, items, depth + 1, scope, text);
        return text;
    };
    Loop loop(budget_, iterable, statement.condition ? accepts : Loop::Condition(),
              statement.recursive ? recurse : Loop::Recursion(), depth);
    const Value variable = loop.variable();
    // Jinja runs `else` unless some pass reached the end of the body, so `break` and `continue` can bring it on.
    bool finished_a_pass = false;
    for (Flow flow = Flow::Onward; flow != Flow::Break && loop.advance();) {
        Scope pass(budget_, &scope);
        pass.set("loop", variable);
        assign(*statement.target, loop.current(), pass);
        flow = run(statement.body, pass, out);
        finished_a_pass = finished_a_pass || flow == Flow::Onward;
    }
    if (finished_a_pass) return Flow::Onward;
    Scope inner(budget_, &scope);
    return run(statement.otherwise, inner, out);
}

Interpreter::Flow Interpreter::run_captured(const Statement& statement, Scope& scope, Text& out) {
    Scope inner(budget_, &scope);
    Text text(budget_);
    if (const Flow flow = run(statement.body, inner, text); flow != Flow::Onward) return flow;
    inner.set(kBlockText, std::move(text));
    const Value filtered = evaluator_.evaluate(*statement.value, inner);
    if (statement.kind == Kind::SetBlock) {
        assign(*statement.target, filtered, scope);
    } else {
        out.append(filtered.text());
    }
    return Flow::Onward;
}

Interpreter::Flow Interpreter::run_with(const Statement& statement, const Scope& scope, Text& out) {
    Scope inner(budget_, &scope);
    for (size_t i = 0; i < statement.parameters.size(); i += 2) {
        assign(*statement.parameters[i], evaluator_.evaluate(*statement.parameters[i + 1], scope), inner);
    }
    return run(statement.body, inner, out);
}

void Interpreter::assign(const Expression& target, const Value& value, Scope& scope) {
    line_ = target.line;
    budget_.step();
    if (target.kind == Expression::Kind::Name) return scope.set(target.text, value);
    if (target.kind == Expression::Kind::Attribute) {
        check_namespace_attribute(target.text);
        return scope.get(target.operands[0]->text).attributes().set(Text(budget_, target.text), value);
    }
    const Value items = items_of(budget_, value);
    if (items.list().size() != target.operands.size()) {
        fail("cannot unpack {} items into {} names", items.list().size(), target.operands.size());
    }
    for (size_t i = 0; i < target.operands.size(); ++i) assign(*target.operands[i], items.list()[i], scope);
}

Value Interpreter::define_macro(const Statement& macro, Scope& scope) {
    const auto call = [this, &macro, home = scope.lend()](Arguments& arguments) -> Value {
        const int calling_line = line_;
        Scope inner(budget_, &home.get("macro"));
        bind_extra_arguments(macro, arguments, inner);
        bind_parameters(macro, arguments, inner);
        Text text = render(macro.body, inner);
        line_ = calling_line;
        return text;
    };
    return {budget_, {"macro", call}};
}

void Interpreter::bind_parameters(const Statement& macro, const Arguments& arguments, Scope& scope) {
    for (size_t i = 0; i < macro.parameters.size(); ++i) {
        const Expression& parameter = *macro.parameters[i];
        const Value* given =
            i < arguments.positional.size() ? &arguments.positional[i] : arguments.keywords.find_name(parameter.text);
        budget_.step();
        if (given != nullptr) {
            scope.set(parameter.text, *given);
        } else {
            const bool has_default = parameter.kind == Expression::Kind::Labelled;
            scope.set(parameter.text, has_default ? evaluator_.evaluate(parameter, scope) : Undefined{parameter.text});
        }
    }
}

void Interpreter::bind_extra_arguments(const Statement& macro, const Arguments& arguments, Scope& scope) {
    const size_t count = macro.parameters.size();
    List varargs(budget_, List::Type::Tuple);
    for (size_t i = count; i < arguments.positional.size(); ++i) varargs.add(arguments.positional[i]);
    if (!varargs.empty() && !macro.takes_varargs) fail("{} takes at most {} arguments", quote(macro.text), count);
    if (macro.takes_varargs) scope.set("varargs", std::move(varargs));

    if (macro.takes_caller) scope.set("caller", Undefined{"caller"});
    const auto open_parameters = std::span(macro.parameters).subspan(std::min(count, arguments.positional.size()));
    Dict kwargs(budget_);
    for (const Dict::Entry& keyword : arguments.keywords) {
        const std::string_view name = keyword.key.text().view();
        budget_.step(count);
        if (std::ranges::any_of(open_parameters, [&](const ExpressionPtr& open) { return open->text == name; }))
            continue;
        if (name == "caller" && macro.takes_caller) {
            scope.set("caller", keyword.value);
        } else {
            if (!macro.takes_kwargs) fail("{} has no argument {} left to fill", quote(macro.text), quote(name));
            kwargs.set(keyword.key, keyword.value);
        }
    }
    if (macro.takes_kwargs) scope.set("kwargs", std::move(kwargs));
}

}  // namespace quern::jinja
