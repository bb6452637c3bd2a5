#include "engine/reply_reader.h"

namespace quern {

using Kind = ReplyPiece::Kind;

// A grammar sees a first token's space, so the text must keep it.
ReplyReader::ReplyReader(const ReplyPlan& plan, const ReplyVocabulary& vocabulary, TextStream::Start start,
                         std::vector<std::string> stops)
    : text_(vocabulary.tokenizer(), plan.syntax.is_exact ? TextStream::Start::Continuation : start),
      parser_(plan.syntax),
      stops_(std::move(stops)) {
    if (plan.grammar || plan.syntax.reasoning != nullptr) vocabulary_ = vocabulary;
}

void ReplyReader::read(const Generation& generation, std::vector<ReplyPiece>& pieces) {
    const bool ended = generation.status() == Generation::Status::Ended;
    std::vector<ReplyPiece> parsed;
    for (; read_ + (ended ? 1 : 0) < generation.output().size(); ++read_) {
        const Token token = generation.output()[read_];
        const bool was_reasoning = parser_.is_reasoning();
        parser_.push(text_.push(token, vocabulary_ && vocabulary_->is_spelled(token)), parsed);
        reasoning_tokens_ += was_reasoning || parser_.is_reasoning() ? 1 : 0;
    }
    pass_on(parsed, pieces);
}

void ReplyReader::step(Engine& engine, Generation& generation, std::vector<ReplyPiece>& pieces) {
    Generation::step(engine, {&generation, 1}, [&] {
        read(generation, pieces);
        if (stopped()) generation.stop();
    });
}

void ReplyReader::finish(std::vector<ReplyPiece>& pieces) {
    std::vector<ReplyPiece> parsed;
    parser_.push(text_.finish(), parsed);
    parser_.finish(parsed);
    pass_on(parsed, pieces);
    add_piece(pieces, Kind::Text, stops_.finish());
}

void ReplyReader::pass_on(const std::vector<ReplyPiece>& parsed, std::vector<ReplyPiece>& pieces) {
    for (const auto& [kind, text] : parsed) {
        if (stopped()) return;
        add_piece(pieces, Kind::Text, kind == Kind::Text ? stops_.push(text) : stops_.finish());
        if (kind != Kind::Text) add_piece(pieces, kind, text);
    }
}

}  // namespace quern
