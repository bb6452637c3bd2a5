#pragma once

#include <string>

#include "jinja/lexeme_stream.h"
#include "jinja/syntax.h"

namespace quern::jinja {

class ExpressionParser {
public:
    /// Where `if` starts a clause of the statement, it cannot start a conditional expression.
    enum class If { Allowed, Ends };

    explicit ExpressionParser(LexemeStream& stream) : stream_(stream) {}

    ExpressionPtr expression();
    /// One expression, or a tuple of several with or without parentheses.
    ExpressionPtr tuple(If conditional = If::Allowed);
    /// What a statement assigns to: a name, `space.name`, or a tuple of targets.
    ExpressionPtr target();
    /// A macro's: `name` or `name=default`.
    ExpressionPtr parameter();
    /// `name(arguments)`, as it follows a `|`.
    ExpressionPtr filter(ExpressionPtr subject);

    ExpressionPtr node(Expression::Kind kind, std::string text = {}, ExpressionPtr first = {},
                       ExpressionPtr second = {});

private:
    // From the loosest binding to the tightest.
    ExpressionPtr disjunction();
    ExpressionPtr conjunction();
    ExpressionPtr negation();
    ExpressionPtr comparisons();
    ExpressionPtr arithmetic(int loosest);
    ExpressionPtr filtered();
    ExpressionPtr signed_operand();
    ExpressionPtr suffixes(ExpressionPtr subject);
    ExpressionPtr primary();

    ExpressionPtr number();
    ExpressionPtr name_or_constant();
    ExpressionPtr collection(Expression::Kind kind, std::string_view closer);
    ExpressionPtr subscript(ExpressionPtr subject);
    ExpressionPtr test(ExpressionPtr subject);
    ExpressionPtr with_arguments(ExpressionPtr call);
    ExpressionPtr single_target();
    bool at_tuple_end() const;
    void attach(Expression& parent, ExpressionPtr operand);

    LexemeStream& stream_;
};

}  // namespace quern::jinja
