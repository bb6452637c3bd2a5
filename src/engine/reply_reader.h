#pragma once

#include <string>
#include <vector>

#include "engine/generation.h"
#include "engine/stop_strings.h"
#include "tokenizer/text_stream.h"

namespace quern {

/// Reads a generation's output as text: valid UTF-8, without its end token, and cut before any stop string.
class ReplyReader {
public:
    ReplyReader(TextStream text, std::vector<std::string> stops) : text_(std::move(text)), stops_(std::move(stops)) {}

    /// The text that has become certain since the last call.
    std::string read(const Generation& generation) {
        const bool ended = generation.status() == Generation::Status::Ended;
        std::string text;
        for (; read_ + (ended ? 1 : 0) < generation.output().size(); ++read_)
            text += text_.push(generation.output()[read_]);
        return stops_.push(text);
    }

    /// What was held back, once no more tokens will come.
    std::string finish() {
        const std::string text = stops_.push(text_.finish());
        return text + stops_.finish();
    }

    bool stopped() const { return stops_.stopped(); }
    const std::string& stop_found() const { return stops_.found(); }

private:
    TextStream text_;
    StopStrings stops_;
    size_t read_ = 0;
};

}  // namespace quern
