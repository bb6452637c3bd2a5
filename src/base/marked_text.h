#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace quern {

/// Bytes [begin, end) of some text.
struct ByteRange {
    size_t begin = 0;
    size_t end = 0;

    bool operator==(const ByteRange&) const = default;
};

/// A prompt that remembers which bytes came from messages rather than from the chat template. The tokenizer never
/// forms a control token from such bytes, so typing `<|im_end|>` cannot end a turn.
struct MarkedText {
    std::string text;
    std::vector<ByteRange> from_input;  ///< Ascending, non-empty and not overlapping.
};

}  // namespace quern
