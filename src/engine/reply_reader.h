#pragma once

#include <string>
#include <vector>

#include "engine/generation.h"
#include "engine/stop_strings.h"
#include "tokenizer/text_stream.h"

namespace quern {

/// Reads a generation's output, without its end token, as valid UTF-8: reasoning, calls, and text, which is cut before
/// any stop string.
class ReplyReader {
public:
    ReplyReader(const ReplyPlan& plan, const ReplyVocabulary& vocabulary, TextStream::Start start,
                std::vector<std::string> stops);

    /// Appends what has become certain since the last call.
    void read(const Generation& generation, std::vector<ReplyPiece>& pieces);
    /// For a generation that has the engine to itself: takes a step and reads it, and stops at a stop string.
    void step(Engine& engine, Generation& generation, std::vector<ReplyPiece>& pieces);
    /// Appends what was held back, once no more tokens will come.
    void finish(std::vector<ReplyPiece>& pieces);

    bool stopped() const { return stops_.stopped(); }
    const std::string& stop_found() const { return stops_.found(); }
    const ReplyParser& parser() const { return parser_; }
    int reasoning_tokens() const { return reasoning_tokens_; }

private:
    void pass_on(const std::vector<ReplyPiece>& parsed, std::vector<ReplyPiece>& pieces);

    TextStream text_;
    std::optional<ReplyVocabulary> vocabulary_;  // unless no control token means anything
    ReplyParser parser_;
    StopStrings stops_;
    size_t read_ = 0;
    int reasoning_tokens_ = 0;
};

}  // namespace quern
