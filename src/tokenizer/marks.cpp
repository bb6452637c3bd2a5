#include "tokenizer/marks.h"

#include <algorithm>

namespace quern::tokenizer {

namespace {

auto first_mark_past(std::span<const ByteRange> marks, size_t position) {
    return std::ranges::upper_bound(marks, position, {}, &ByteRange::end);
}

}  // namespace

bool touches(std::span<const ByteRange> marks, ByteRange range) {
    const auto mark = first_mark_past(marks, range.begin);
    return mark != marks.end() && mark->begin < range.end;
}

MarkedText slice(const MarkedText& whole, ByteRange range) {
    MarkedText part;
    append_slice(part, whole, range);
    return part;
}

void append_slice(MarkedText& out, const MarkedText& source, ByteRange range) {
    if (range.begin == range.end) return;
    const std::span marks(source.from_input);
    const auto moved = [&](size_t at) {
        return out.text.size() + std::clamp(at, range.begin, range.end) - range.begin;
    };
    for (auto mark = first_mark_past(marks, range.begin); mark != marks.end() && mark->begin < range.end; ++mark) {
        out.from_input.push_back({moved(mark->begin), moved(mark->end)});
    }
    out.text.append(source.text, range.begin, range.end - range.begin);
}

}  // namespace quern::tokenizer
