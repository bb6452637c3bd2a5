// Keeps track of the bytes that came from messages, as a text is cut up.
#pragma once

#include <span>

#include "base/marked_text.h"

namespace quern::tokenizer {

/// Whether any of the ascending `marks` overlaps `range`.
bool touches(std::span<const ByteRange> marks, ByteRange range);

/// Part of a text, with its marks.
MarkedText slice(const MarkedText& whole, ByteRange range);
void append_slice(MarkedText& out, const MarkedText& source, ByteRange range);

}  // namespace quern::tokenizer
