// The syntax tree. The parser bounds its depth, so code that walks it may recurse.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace quern::jinja {

struct Expression;
using ExpressionPtr = std::unique_ptr<Expression>;
using Expressions = std::vector<ExpressionPtr>;

struct Expression {
    enum class Kind {
        None,
        Bool,         ///< `integer` is 0 or 1
        Integer,      ///< `integer`
        Float,        ///< `real`
        String,       ///< `text`
        Name,         ///< `text`
        List,         ///< items
        Tuple,        ///< items
        Dict,         ///< key, value, key, value...
        Attribute,    ///< subject; `text` is the name
        Item,         ///< subject, key
        Slice,        ///< subject, start, stop, step
        Call,         ///< callee, arguments
        Filter,       ///< subject, arguments; `text` is the name
        Test,         ///< subject, arguments; `text` is the name
        Sign,         ///< number; `text` is + or -
        Arithmetic,   ///< left, right; `text` is the symbol
        Comparisons,  ///< the first value, then a Labelled for each symbol and the value after it
        Not,          ///< value
        And,          ///< left, right
        Or,           ///< left, right
        Conditional,  ///< value, condition, and perhaps an alternative
        Labelled,     ///< value; `text` is a keyword, * or ** among arguments, or a comparison's symbol
    };

    Kind kind;
    int line;
    std::string text = {};
    Expressions operands = {};
    int height = 1;
    double real = 0;
    __int128_t integer = 0;
};

/// The variable in which the filters of a `set` or `filter` block find its text. No template can spell it.
constexpr const char* kBlockText = "(block)";

struct Statement;
using Statements = std::vector<Statement>;

struct Statement {
    enum class Kind {
        Data,         ///< `text`
        Print,        ///< `value`
        If,           ///< `body` is the branches
        Branch,       ///< `condition` (none for `else`), `body`
        For,          ///< `target`, `value`, perhaps `condition`, `body`, `otherwise`, `recursive`
        Break,        ///<
        Continue,     ///<
        Set,          ///< `target`, `value`
        SetBlock,     ///< `target`, `body`, and `value` over kBlockText
        FilterBlock,  ///< `body`, and `value` over kBlockText
        With,         ///< `parameters` are target, value, target, value...; `body`
        Macro,        ///< `text` is the name; `parameters` are Names, or Labelled with a default; `body`
        CallBlock,    ///< `value` is the call; the rest is its `caller`, as for Macro
    };

    Kind kind;
    int line;
    std::string text = {};
    ExpressionPtr target = {};
    ExpressionPtr value = {};
    ExpressionPtr condition = {};
    Expressions parameters = {};
    Statements body = {};
    Statements otherwise = {};
    bool recursive = false;
    // A macro takes extra arguments only if its body names the variable that receives them.
    bool takes_varargs = false;
    bool takes_kwargs = false;
    bool takes_caller = false;
};

}  // namespace quern::jinja
