// From what a request wants of a reply to how that is parsed and constrained.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/marked_text.h"
#include "chat/reply_parser.h"

namespace quern {

/// A JSON Schema that came with a request.
struct GivenSchema {
    std::shared_ptr<const Json> json;
    std::string path;  ///< What errors call it.
    bool is_strict = true;
};

struct Tool {
    std::string name;
    std::string description;
    GivenSchema parameters;
};

struct ToolUse {
    enum class Choice { Auto, None, Required };

    std::vector<Tool> tools;
    Choice choice = Choice::Auto;
    std::vector<std::string> allowed;  ///< If not empty, the others are shown but cannot be called.
    bool is_parallel = true;
};

/// What the answer must be.
struct AnswerForm {
    enum class Kind { Schema, Gbnf, Regex };

    /// `name` stands for the text in errors.
    static AnswerForm of_text(Kind kind, std::string_view text, const std::string& name);

    Kind kind = Kind::Schema;
    GivenSchema schema{};
    std::string source{};
    std::string name{};  ///< Of the source, for errors.
};

struct ReplyWishes {
    ToolUse tools;
    std::optional<AnswerForm> form;
    std::optional<int> reasoning_budget;  ///< In tokens.
};

struct ReplyPlan {
    /// For text that is no chat's.
    static ReplyPlan of_plain_text(const std::optional<AnswerForm>& form);
    /// `prompt` ends where the reply starts, and `begun` is what the prompt has of that.
    static ReplyPlan of_turn(const ReasoningFormat* reasoning, const CallFormat& calls, const MarkedText& prompt,
                             std::string begun, const ReplyWishes& wishes);

    ReplySyntax syntax;
    std::shared_ptr<const grammar::Grammar> grammar{};  ///< Of the whole reply. Null if anything goes.
    std::optional<int> reasoning_budget{};
};

}  // namespace quern
