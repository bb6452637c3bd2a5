#include "jinja/expression_parser.h"

#include <algorithm>

#include "jinja/numerals.h"

namespace quern::jinja {

namespace {

using Kind = Expression::Kind;

/// 0 for a lexeme that is no arithmetic symbol. Unlike in Python, `**` groups to the left and binds looser than a sign.
int precedence_of(const Lexeme& lexeme) {
    if (lexeme.kind != Lexeme::Kind::Symbol) return 0;
    const std::string& symbol = lexeme.text;
    if (symbol == "+" || symbol == "-") return 1;
    if (symbol == "~") return 2;
    if (symbol == "*" || symbol == "/" || symbol == "//" || symbol == "%") return 3;
    return symbol == "**" ? 4 : 0;
}

}  // namespace

ExpressionPtr ExpressionParser::node(Kind kind, std::string text, ExpressionPtr first, ExpressionPtr second) {
    auto made = std::make_unique<Expression>(Expression{kind, stream_.line(), std::move(text)});
    if (first) attach(*made, std::move(first));
    if (second) attach(*made, std::move(second));
    return made;
}

void ExpressionParser::attach(Expression& parent, ExpressionPtr operand) {
    // `a + b + c...` makes a deep tree without making the parser recurse.
    parent.height = std::max(parent.height, operand->height + 1);
    stream_.check_nesting(parent.height);
    parent.operands.push_back(std::move(operand));
}

ExpressionPtr ExpressionParser::expression() {
    const LexemeStream::Level level(stream_);
    ExpressionPtr value = disjunction();
    while (stream_.skip("if")) {
        value = node(Kind::Conditional, {}, std::move(value), disjunction());
        if (stream_.skip("else")) attach(*value, expression());
    }
    return value;
}

bool ExpressionParser::at_tuple_end() const {
    return stream_.at(Lexeme::Kind::PrintClose) || stream_.at(Lexeme::Kind::BlockClose) || stream_.at(")");
}

ExpressionPtr ExpressionParser::tuple(If conditional) {
    const auto item = [&] { return conditional == If::Allowed ? expression() : disjunction(); };
    ExpressionPtr first = item();
    if (!stream_.at(",")) return first;
    ExpressionPtr items = node(Kind::Tuple, {}, std::move(first));
    while (stream_.skip(",") && !at_tuple_end()) attach(*items, item());
    return items;
}

ExpressionPtr ExpressionParser::target() {
    const LexemeStream::Level level(stream_);
    ExpressionPtr first = single_target();
    if (!stream_.at(",")) return first;
    ExpressionPtr targets = node(Kind::Tuple, {}, std::move(first));
    while (stream_.skip(",") && !at_tuple_end()) attach(*targets, single_target());
    return targets;
}

ExpressionPtr ExpressionParser::single_target() {
    if (stream_.skip("(")) {
        ExpressionPtr inner = target();
        stream_.expect(")");
        return inner;
    }
    ExpressionPtr name = name_or_constant();
    if (name->kind != Kind::Name) stream_.fail_here("cannot assign to a constant");
    if (!stream_.skip(".")) return name;
    return node(Kind::Attribute, stream_.expect(Lexeme::Kind::Name, "a name"), std::move(name));
}

ExpressionPtr ExpressionParser::parameter() {
    const std::string& name = stream_.expect(Lexeme::Kind::Name, "a name");
    return stream_.skip("=") ? node(Kind::Labelled, name, expression()) : node(Kind::Name, name);
}

ExpressionPtr ExpressionParser::disjunction() {
    ExpressionPtr left = conjunction();
    while (stream_.skip("or")) left = node(Kind::Or, {}, std::move(left), conjunction());
    return left;
}

ExpressionPtr ExpressionParser::conjunction() {
    ExpressionPtr left = negation();
    while (stream_.skip("and")) left = node(Kind::And, {}, std::move(left), negation());
    return left;
}

ExpressionPtr ExpressionParser::negation() {
    if (!stream_.skip("not")) return comparisons();
    const LexemeStream::Level level(stream_);
    return node(Kind::Not, {}, negation());
}

ExpressionPtr ExpressionParser::comparisons() {
    const auto take_symbol = [&]() -> std::string {
        for (const char* symbol : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
            if (stream_.skip(symbol)) return symbol;
        }
        return stream_.at("in", 1) && stream_.skip("not") && stream_.skip("in") ? "not in" : "";
    };
    ExpressionPtr first = arithmetic(1);
    std::string symbol = take_symbol();
    if (symbol.empty()) return first;
    ExpressionPtr chain = node(Kind::Comparisons, {}, std::move(first));
    for (; !symbol.empty(); symbol = take_symbol()) attach(*chain, node(Kind::Labelled, symbol, arithmetic(1)));
    return chain;
}

ExpressionPtr ExpressionParser::arithmetic(int loosest) {
    ExpressionPtr left = filtered();
    while (precedence_of(stream_.peek()) >= loosest) {
        const Lexeme& symbol = stream_.next();
        left = node(Kind::Arithmetic, symbol.text, std::move(left), arithmetic(precedence_of(symbol) + 1));
        left->line = symbol.line;
    }
    return left;
}

ExpressionPtr ExpressionParser::filtered() {
    ExpressionPtr value = signed_operand();
    for (;;) {
        if (stream_.skip("|")) {
            value = filter(std::move(value));
        } else if (stream_.skip("is")) {
            value = test(std::move(value));
        } else if (stream_.at("(")) {
            value = with_arguments(node(Kind::Call, {}, std::move(value)));
        } else {
            return value;
        }
    }
}

ExpressionPtr ExpressionParser::signed_operand() {
    if (!stream_.at("-") && !stream_.at("+")) return suffixes(primary());
    const LexemeStream::Level level(stream_);
    const std::string& sign = stream_.next().text;
    return node(Kind::Sign, sign, signed_operand());
}

ExpressionPtr ExpressionParser::suffixes(ExpressionPtr subject) {
    for (;;) {
        if (stream_.skip(".")) {
            subject = stream_.at(Lexeme::Kind::Number)
                          ? node(Kind::Item, {}, std::move(subject), number())
                          : node(Kind::Attribute, stream_.expect(Lexeme::Kind::Name, "a name"), std::move(subject));
        } else if (stream_.skip("[")) {
            subject = subscript(std::move(subject));
            stream_.expect("]");
        } else if (stream_.at("(")) {
            subject = with_arguments(node(Kind::Call, {}, std::move(subject)));
        } else {
            return subject;
        }
    }
}

ExpressionPtr ExpressionParser::primary() {
    if (stream_.at(Lexeme::Kind::Name)) return name_or_constant();
    if (stream_.at(Lexeme::Kind::Number)) return number();
    if (stream_.at(Lexeme::Kind::String)) {
        ExpressionPtr string = node(Kind::String);
        while (stream_.at(Lexeme::Kind::String)) string->text += stream_.next().text;
        return string;
    }
    if (stream_.skip("[")) return collection(Kind::List, "]");
    if (stream_.skip("{")) return collection(Kind::Dict, "}");
    if (!stream_.skip("(")) stream_.fail_expected("an expression");
    ExpressionPtr inner = stream_.at(")") ? node(Kind::Tuple) : tuple();
    stream_.expect(")");
    return inner;
}

ExpressionPtr ExpressionParser::number() {
    const std::string& numeral = stream_.peek().text;
    std::optional<__int128_t> integer;
    try {
        integer = parse_integer(numeral, 0);
    } catch (const Error& error) {
        stream_.fail_here(error.what());
    }
    const std::optional<double> real = parse_real(numeral);
    if (!integer && !real) stream_.fail_expected("a number");
    ExpressionPtr literal = node(integer ? Kind::Integer : Kind::Float);
    literal->integer = integer.value_or(0);
    literal->real = real.value_or(0);
    stream_.next();
    return literal;
}

ExpressionPtr ExpressionParser::name_or_constant() {
    const std::string& name = stream_.expect(Lexeme::Kind::Name, "a name");
    if (name == "none" || name == "None") return node(Kind::None);
    const bool is_true = name == "true" || name == "True";
    if (!is_true && name != "false" && name != "False") return node(Kind::Name, name);
    ExpressionPtr flag = node(Kind::Bool);
    flag->integer = is_true ? 1 : 0;
    return flag;
}

ExpressionPtr ExpressionParser::collection(Kind kind, std::string_view closer) {
    ExpressionPtr items = node(kind);
    while (!stream_.at(closer)) {
        attach(*items, expression());
        if (kind == Kind::Dict) {
            stream_.expect(":");
            attach(*items, expression());
        }
        if (!stream_.skip(",")) break;
    }
    stream_.expect(closer);
    return items;
}

ExpressionPtr ExpressionParser::subscript(ExpressionPtr subject) {
    const auto bound = [&] { return stream_.at(":") || stream_.at("]") ? node(Kind::None) : expression(); };
    ExpressionPtr first = stream_.at(":") ? bound() : tuple();
    if (!stream_.skip(":")) return node(Kind::Item, {}, std::move(subject), std::move(first));
    ExpressionPtr slice = node(Kind::Slice, {}, std::move(subject), std::move(first));
    attach(*slice, bound());
    attach(*slice, stream_.skip(":") ? bound() : node(Kind::None));
    return slice;
}

ExpressionPtr ExpressionParser::filter(ExpressionPtr subject) {
    ExpressionPtr call = node(Kind::Filter, stream_.expect(Lexeme::Kind::Name, "a filter's name"), std::move(subject));
    return stream_.at("(") ? with_arguments(std::move(call)) : std::move(call);
}

ExpressionPtr ExpressionParser::test(ExpressionPtr subject) {
    const bool negated = stream_.skip("not");
    ExpressionPtr call = node(Kind::Test, stream_.expect(Lexeme::Kind::Name, "a test's name"), std::move(subject));
    // One argument may follow without parentheses: `n is divisibleby 3`.
    const bool at_name =
        stream_.at(Lexeme::Kind::Name) && !stream_.at("else") && !stream_.at("or") && !stream_.at("and");
    if (stream_.at("(")) {
        call = with_arguments(std::move(call));
    } else if (at_name || stream_.at(Lexeme::Kind::String) || stream_.at(Lexeme::Kind::Number) || stream_.at("[") ||
               stream_.at("{")) {
        attach(*call, suffixes(primary()));
    }
    return negated ? node(Kind::Not, {}, std::move(call)) : std::move(call);
}

ExpressionPtr ExpressionParser::with_arguments(ExpressionPtr call) {
    stream_.expect("(");
    while (!stream_.at(")")) {
        if (stream_.at("*") || stream_.at("**")) {
            const std::string& stars = stream_.next().text;
            attach(*call, node(Kind::Labelled, stars, expression()));
        } else if (stream_.at(Lexeme::Kind::Name) && stream_.at("=", 1)) {
            attach(*call, parameter());
        } else {
            if (call->operands.back()->kind == Kind::Labelled) stream_.fail_expected("a keyword argument");
            attach(*call, expression());
        }
        if (!stream_.skip(",")) break;
    }
    stream_.expect(")");
    return call;
}

}  // namespace quern::jinja
