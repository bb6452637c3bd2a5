#include "jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "jinja/builtins.h"
#include "jinja/expression_parser.h"

namespace quern::jinja {

namespace {

using Kind = Statement::Kind;
using If = ExpressionParser::If;

class StatementParser {
public:
    StatementParser(std::string_view source, const Limits& limits) : stream_(lex(source), limits.nesting) {}

    /// Stops at the name of a tag in `closers`, or at the end if there are none.
    Statements statements_until(std::initializer_list<std::string_view> closers) {
        Statements statements;
        while (!stream_.at(Lexeme::Kind::End)) {
            const Lexeme& opening = stream_.next();
            const bool is_block = opening.kind == Lexeme::Kind::BlockOpen;
            if (is_block && std::ranges::any_of(closers, [&](auto closer) { return stream_.at(closer); })) {
                return statements;
            }
            Statement& statement = statements.emplace_back(Statement{Kind::Data, opening.line});
            if (is_block) {
                parse_tag(statement);
                stream_.expect(Lexeme::Kind::BlockClose, "'%}'");
            } else if (opening.kind == Lexeme::Kind::PrintOpen) {
                statement.kind = Kind::Print;
                statement.value = expressions_.tuple();
                stream_.expect(Lexeme::Kind::PrintClose, "'}}'");
            } else {
                statement.text = opening.text;
            }
        }
        if (!std::empty(closers)) stream_.fail_expected(quote(*closers.begin()));
        return statements;
    }

private:
    void parse_tag(Statement& statement) {
        const std::string& tag = stream_.expect(Lexeme::Kind::Name, "a tag's name");
        if (tag == "if") return parse_if(statement);
        if (tag == "for") return parse_for(statement);
        if (tag == "set") return parse_set(statement);
        if (tag == "filter") return parse_filter_block(statement);
        if (tag == "with") return parse_with(statement);
        if (tag == "macro") return parse_macro(statement);
        if (tag == "call") return parse_call_block(statement);
        if (tag == "generation") return parse_generation(statement);
        if (tag == "break" || tag == "continue") {
            if (!in_loop_) stream_.fail_here(fmt::format("'{}' is outside any loop", tag));
            statement.kind = tag == "break" ? Kind::Break : Kind::Continue;
            return;
        }
        const bool is_closer = tag.starts_with("end") || tag == "else" || tag == "elif";
        stream_.fail_here(fmt::format("the tag {} is {}", quote(tag), is_closer ? "out of place" : "not supported"));
    }

    /// Closes the opening tag and parses what follows it.
    Statements body_until(std::initializer_list<std::string_view> closers) {
        const LexemeStream::Level level(stream_);
        stream_.skip(":");
        stream_.expect(Lexeme::Kind::BlockClose, "'%}'");
        return statements_until(closers);
    }

    Statements whole_body(std::string_view closer) {
        Statements body = body_until({closer});
        stream_.next();
        return body;
    }

    /// A body that runs as a function, from which `break` cannot reach a loop outside.
    Statements function_body(std::string_view closer) {
        const bool was_in_loop = std::exchange(in_loop_, false);
        Statements body = whole_body(closer);
        in_loop_ = was_in_loop;
        return body;
    }

    void parse_if(Statement& statement) {
        statement.kind = Kind::If;
        do {
            Statement& branch = statement.body.emplace_back(Statement{Kind::Branch, stream_.line()});
            branch.condition = expressions_.tuple(If::Ends);
            branch.body = body_until({"endif", "elif", "else"});
        } while (stream_.skip("elif"));
        if (stream_.next().text == "else") {
            statement.body.emplace_back(Statement{Kind::Branch, stream_.line()}).body = whole_body("endif");
        }
    }

    void parse_for(Statement& statement) {
        statement.kind = Kind::For;
        statement.target = expressions_.target();
        stream_.expect("in");
        statement.value = expressions_.tuple(If::Ends);
        if (stream_.skip("if")) statement.condition = expressions_.expression();
        statement.recursive = stream_.skip("recursive");
        const bool was_in_loop = std::exchange(in_loop_, true);
        statement.body = body_until({"endfor", "else"});
        in_loop_ = was_in_loop;
        if (stream_.next().text == "else") {
            statement.otherwise = statement.recursive ? function_body("endfor") : whole_body("endfor");
        }
    }

    ExpressionPtr block_text() { return expressions_.node(Expression::Kind::Name, kBlockText); }

    ExpressionPtr further_filters(ExpressionPtr subject) {
        while (stream_.skip("|")) subject = expressions_.filter(std::move(subject));
        return subject;
    }

    void parse_set(Statement& statement) {
        statement.target = expressions_.target();
        if (stream_.skip("=")) {
            statement.kind = Kind::Set;
            statement.value = expressions_.tuple();
        } else {
            statement.kind = Kind::SetBlock;
            statement.value = further_filters(block_text());
            statement.body = whole_body("endset");
        }
    }

    void parse_filter_block(Statement& statement) {
        statement.kind = Kind::FilterBlock;
        statement.value = further_filters(expressions_.filter(block_text()));
        statement.body = whole_body("endfilter");
    }

    void parse_with(Statement& statement) {
        statement.kind = Kind::With;
        while (!stream_.at(Lexeme::Kind::BlockClose)) {
            if (!statement.parameters.empty()) stream_.expect(",");
            statement.parameters.push_back(expressions_.target());
            stream_.expect("=");
            statement.parameters.push_back(expressions_.expression());
        }
        statement.body = whole_body("endwith");
    }

    /// transformers notes where this block's text lies, for training. It renders as a scope and nothing more.
    void parse_generation(Statement& statement) {
        statement.kind = Kind::With;
        statement.body = function_body("endgeneration");
    }

    void parse_parameters(Statement& macro) {
        stream_.expect("(");
        while (!stream_.skip(")")) {
            if (!macro.parameters.empty()) stream_.expect(",");
            macro.parameters.push_back(expressions_.parameter());
        }
    }

    void parse_macro_body(Statement& macro, std::string_view closer) {
        const size_t start = stream_.position();
        macro.body = function_body(closer);
        const auto takes = [&](std::string_view name) {
            const auto is_named = [&](const ExpressionPtr& parameter) { return parameter->text == name; };
            return stream_.has_passed_variable(name, start) && std::ranges::none_of(macro.parameters, is_named);
        };
        macro.takes_varargs = takes("varargs");
        macro.takes_kwargs = takes("kwargs");
        macro.takes_caller = takes("caller");
    }

    void parse_macro(Statement& statement) {
        statement.kind = Kind::Macro;
        statement.text = stream_.expect(Lexeme::Kind::Name, "a macro's name");
        parse_parameters(statement);
        parse_macro_body(statement, "endmacro");
    }

    void parse_call_block(Statement& statement) {
        statement.kind = Kind::CallBlock;
        statement.text = "caller";
        if (stream_.at("(")) parse_parameters(statement);
        statement.value = expressions_.expression();
        if (statement.value->kind != Expression::Kind::Call) stream_.fail_here("the tag 'call' needs a call");
        parse_macro_body(statement, "endcall");
    }

    LexemeStream stream_;
    ExpressionParser expressions_{stream_};
    bool in_loop_ = false;
};

// Jinja refuses an unknown filter or test before rendering, unless it sits directly under a condition, where a template
// may be checking for it. There it fails only if it is reached.
void check_builtin_names(const ExpressionPtr& expression) {
    if (!expression || expression->kind == Expression::Kind::Conditional) return;
    try {
        if (expression->kind == Expression::Kind::Filter) filter_named(expression->text);
        if (expression->kind == Expression::Kind::Test) test_named(expression->text);
    } catch (const Error& error) {
        throw LineError(expression->line, error.what());
    }
    for (const ExpressionPtr& operand : expression->operands) check_builtin_names(operand);
}

void check_builtin_names(const Statements& statements, bool under_condition) {
    for (const Statement& statement : statements) {
        if (!under_condition) {
            check_builtin_names(statement.value);
            check_builtin_names(statement.condition);
            for (const ExpressionPtr& parameter : statement.parameters) check_builtin_names(parameter);
        }
        check_builtin_names(statement.body, statement.kind == Kind::If || statement.kind == Kind::Branch);
        check_builtin_names(statement.otherwise, false);
    }
}

}  // namespace

Statements parse(std::string_view source, const Limits& limits) {
    if (source.size() > limits.source_bytes) {
        throw LineError(1, fmt::format("the template passes the limit of {} bytes", limits.source_bytes));
    }
    Statements statements = StatementParser(source, limits).statements_until({});
    check_builtin_names(statements, false);
    return statements;
}

}  // namespace quern::jinja
