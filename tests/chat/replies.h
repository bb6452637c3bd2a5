#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "chat/chat_format.h"

namespace quern::test {

template <class Format>
const Format& named(std::span<const Format> formats, std::string_view name) {
    for (const Format& format : formats) {
        if (format.name == name) return format;
    }
    throw std::logic_error("no format is named " + std::string(name));
}

inline Tool tool(const std::string& name, const char* schema) {
    return {name, "Does " + name + ".", {std::make_shared<const Json>(Json::parse(schema)), name}};
}

/// Its keys are in alphabetical order, which Gemma's notation wants.
inline std::vector<Tool> weather_tools() {
    return {tool("weather", R"({"type": "object", "required": ["city"], "properties": {
                "city": {"type": "string", "description": "Its name.", "maxLength": 30},
                "days": {"type": "integer", "description": "How many.", "minimum": 1, "maximum": 9},
                "more": {"type": "object", "description": "Anything."},
                "zip": {"type": "string", "description": "Its code.", "pattern": "^[0-9]{5}$"}}})"),
            tool("time", R"({"type": "object", "properties": {}})")};
}

struct Parsed {
    std::vector<ReplyPiece> pieces;
    bool is_in_call = false;

    std::string text() const { return text_of(pieces, ReplyPiece::Kind::Text); }
    std::string reasoning() const { return text_of(pieces, ReplyPiece::Kind::Reasoning); }
    /// A list of [name, arguments], whose keys have no order.
    nlohmann::json calls() const {
        nlohmann::json list = nlohmann::json::array();
        for (const auto& [name, arguments] : calls_in(pieces))
            list.push_back(nlohmann::json::array({name, nlohmann::json::parse(arguments)}));
        return list;
    }
};

inline Parsed parse(const ReplySyntax& syntax, const std::vector<std::string_view>& parts) {
    ReplyParser parser(syntax);
    Parsed parsed;
    for (const std::string_view part : parts) parser.push(part, parsed.pieces);
    parser.finish(parsed.pieces);
    parsed.is_in_call = parser.is_in_call();
    return parsed;
}

/// Checks that it is the same when it is cut in two at any byte, and when it comes byte by byte. A parser can only add
/// to the pieces, so none was taken back on the way.
inline Parsed parse_in_every_way(const ReplySyntax& syntax, std::string_view reply) {
    const Parsed whole = parse(syntax, {reply});
    std::vector<std::string_view> bytes;
    for (size_t cut = 0; cut < reply.size(); ++cut) {
        const Parsed halves = parse(syntax, {reply.substr(0, cut), reply.substr(cut)});
        EXPECT_TRUE(halves.pieces == whole.pieces && halves.is_in_call == whole.is_in_call)
            << "cut after " << reply.substr(0, cut);
        bytes.push_back(reply.substr(cut, 1));
    }
    EXPECT_TRUE(parse(syntax, bytes).pieces == whole.pieces) << "byte by byte: " << reply;
    return whole;
}

}  // namespace quern::test
