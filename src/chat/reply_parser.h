#pragma once

#include <map>

#include "chat/argument_reader.h"
#include "chat/reply_piece.h"

namespace quern {

/// What one reply can hold. By default it is plain text.
struct ReplySyntax {
    enum class Start { Undecided, InReasoning, AfterReasoning };

    /// What a call is known by.
    std::vector<std::string> triggers() const;

    const ReasoningFormat* reasoning = nullptr;
    Start start = Start::Undecided;  ///< As the prompt leaves it.
    const CallFormat* calls = nullptr;
    std::map<std::string, std::optional<grammar::PropertyTypes>> tools{};
    /// The answer follows a grammar. It is then passed on byte for byte, and no call can follow it.
    bool is_exact = false;
    /// The start of the reply, if that is in the prompt.
    std::string begun{};
};

/// Separates a streamed reply into reasoning, text and calls. The pieces are the same however the stream is cut, and
/// none is ever taken back.
class ReplyParser {
public:
    explicit ReplyParser(ReplySyntax syntax = {});

    /// Each appends what has become certain.
    void push(std::string_view text, std::vector<ReplyPiece>& pieces);
    void finish(std::vector<ReplyPiece>& pieces);

    bool is_reasoning() const { return state_ == State::Reasoning; }
    /// A call has begun and not ended, or could not be read. In that case the rest of the reply is passed over.
    bool is_in_call() const { return state_ >= State::SectionOpen; }
    bool is_malformed() const { return state_ == State::Malformed; }

private:
    /// The order matters: calls come after `Text`, and from `SectionOpen` on, one is unfinished.
    enum class State {
        Start,
        Reasoning,
        Padding,
        Text,
        BetweenCalls,
        CallClose,
        SectionOpen,
        Name,
        NameClose,
        Arguments,
        Malformed
    };

    // Each of these is false if it needs more text.
    bool advance();
    bool read_start();
    bool read_reasoning();
    bool read_padding();
    bool read_text();
    bool read_name();
    bool read_arguments();
    bool read_between_calls();
    bool expect(const Spellings& markers, State next);

    /// Drops the whitespace at the start of the reasoning or the text, and holds back what may be at its end.
    void add_trimmed(ReplyPiece::Kind kind, std::string_view text);
    void add(ReplyPiece::Kind kind, std::string_view text = {});
    /// Leaves out what the prompt has.
    std::string take_new(size_t bytes);
    void enter(State state);

    ReplySyntax syntax_;
    std::vector<std::string> triggers_;
    State state_ = State::Start;
    bool may_reason_ = false;
    bool trims_text_ = false;
    UnreadText unread_;
    std::string spaces_;
    bool has_written_ = false;  // in this state
    std::string name_;
    std::optional<ArgumentReader> arguments_;
    std::vector<ReplyPiece> ready_;
    size_t given_bytes_ = 0;  // that came with the prompt, and are still held back
};

}  // namespace quern
