#pragma once

#include <memory>
#include <string>

#include "tokenizer/tokenizer.h"

namespace quern {

/// Turns tokens into valid UTF-8, piece by piece. An unfinished character is held back, and bytes that can never be
/// part of one become U+FFFD.
class TextStream {
public:
    enum class Start {
        Text,          ///< Drops the space before the first word of SentencePiece-style text, or of an RWKV reply.
        Continuation,  ///< Keeps it: the tokens follow other text.
    };

    TextStream(const Tokenizer& tokenizer, Start start);

    /// A control token gives no text unless it is to be spelled, and neither do ids past the vocabulary, which padded
    /// embeddings can produce.
    std::string push(Token token, bool is_spelled = false);
    /// Gives up on a character that is still unfinished.
    std::string finish();

private:
    std::shared_ptr<const tokenizer::Pipeline> pipeline_;
    bool at_start_;
    std::string held_;
};

}  // namespace quern
