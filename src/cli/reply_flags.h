#pragma once

#include "chat/chat_format.h"
#include "cli/flags.h"

namespace quern::cli {

/// --reasoning and its like. Help leaves them to the commands' footers.
void add_reasoning_flags(Flags& flags, ReasoningWishes& wishes);

/// --json-schema, --grammar and --regex.
class FormFlags {
public:
    void declare(Flags& flags);
    /// Reads any file.
    std::optional<AnswerForm> form() const;

private:
    std::string flag_;
    std::string value_;
    AnswerForm::Kind kind_ = AnswerForm::Kind::Schema;
    bool is_file_ = false;
};

}  // namespace quern::cli
