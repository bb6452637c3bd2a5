#pragma once

#include "jinja/evaluator.h"
#include "jinja/scope.h"
#include "jinja/syntax.h"

namespace quern::jinja {

/// Runs statements. One serves one rendering.
class Interpreter {
public:
    /// Keeps `line` at the line being worked on, for errors.
    Interpreter(Budget& budget, int& line) : budget_(budget), line_(line), evaluator_(budget, line) {}

    Text render(const Statements& statements, Scope& scope);

private:
    enum class Flow { Onward, Break, Continue };

    Flow run(const Statements& statements, Scope& scope, Text& out);
    Flow run(const Statement& statement, Scope& scope, Text& out);
    Flow run_if(const Statement& statement, Scope& scope, Text& out);
    Flow run_for(const Statement& statement, const Value& iterable, int depth, const Scope& scope, Text& out);
    Flow run_captured(const Statement& statement, Scope& scope, Text& out);
    Flow run_with(const Statement& statement, const Scope& scope, Text& out);
    void run_simple(const Statement& statement, Scope& scope, Text& out);

    void assign(const Expression& target, const Value& value, Scope& scope);
    Value define_macro(const Statement& macro, Scope& scope);
    void bind_parameters(const Statement& macro, const Arguments& arguments, Scope& scope);
    void bind_extra_arguments(const Statement& macro, const Arguments& arguments, Scope& scope);

    Budget& budget_;
    int& line_;
    Evaluator evaluator_;
};

}  // namespace quern::jinja
