#include "chat/reply_piece.h"

namespace quern {

using Kind = ReplyPiece::Kind;

void add_piece(std::vector<ReplyPiece>& pieces, Kind kind, std::string_view text) {
    const bool is_running_text = kind != Kind::Call && kind != Kind::CallEnd;
    if (is_running_text && text.empty()) return;
    if (!is_running_text || pieces.empty() || pieces.back().kind != kind) pieces.push_back({kind});
    pieces.back().text += text;
}

std::vector<ToolCall> calls_in(std::span<const ReplyPiece> pieces) {
    std::vector<ToolCall> calls;
    ToolCall call;
    for (const auto& [kind, text] : pieces) {
        if (kind == Kind::Call) call = {text};
        if (kind == Kind::Arguments) call.arguments += text;
        if (kind == Kind::CallEnd) calls.push_back(call);
    }
    return calls;
}

std::string text_of(std::span<const ReplyPiece> pieces, Kind kind) {
    std::string text;
    for (const ReplyPiece& piece : pieces) {
        if (piece.kind == kind) text += piece.text;
    }
    return text;
}

}  // namespace quern
