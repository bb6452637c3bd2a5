#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quern {

/// Part of a reply, in the order in which the model wrote it.
struct ReplyPiece {
    enum class Kind {
        Reasoning,
        Text,
        Call,       ///< Starts one. Its text is the tool's name.
        Arguments,  ///< Some of the JSON object.
        CallEnd,    ///< The object is whole. A call that is cut off has none.
    };

    bool operator==(const ReplyPiece&) const = default;

    Kind kind = Kind::Text;
    std::string text{};
};

/// Joins neighbours of one kind, and leaves out empty text.
void add_piece(std::vector<ReplyPiece>& pieces, ReplyPiece::Kind kind, std::string_view text = {});

struct ToolCall {
    bool operator==(const ToolCall&) const = default;

    std::string name;
    std::string arguments{};
};

/// Those that are whole.
std::vector<ToolCall> calls_in(std::span<const ReplyPiece> pieces);
std::string text_of(std::span<const ReplyPiece> pieces, ReplyPiece::Kind kind);

}  // namespace quern
