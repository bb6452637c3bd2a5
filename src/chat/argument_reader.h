#pragma once

#include <optional>

#include "chat/reply_formats.h"
#include "chat/unread_text.h"

namespace quern {

/// Turns one call's arguments, in any format, into a JSON object, as much of it at a time as has become certain.
class ArgumentReader {
public:
    enum class Status { Reading, Done, Malformed };

    /// Without `types`, whatever reads as JSON in a tag is taken as that.
    ArgumentReader(const CallFormat& format, std::optional<grammar::PropertyTypes> types)
        : format_(&format), types_(std::move(types)) {}

    /// Appends to `certain`. Tags end where the call does, so with those it takes the call's close too.
    Status read(UnreadText& text, std::string& certain);

private:
    enum class InTag { Between, Name, Padding, Text, Value };

    Status read_object(UnreadText& text, std::string& json);
    /// Each of these is empty if it has got further, and can go on.
    std::optional<Status> read_between_tags(UnreadText& text, std::string& json);
    std::optional<Status> read_name(UnreadText& text, std::string& json);
    std::optional<Status> read_tags_text(UnreadText& text, std::string& json);
    std::optional<Status> read_tags_value(UnreadText& text, std::string& json);
    std::string settle_doubts() const;

    const CallFormat* format_;
    std::optional<grammar::PropertyTypes> types_;
    std::string raw_;  // of the object, or of a tag's value

    int depth_ = 0;
    bool in_string_ = false;
    bool is_escaped_ = false;

    InTag in_tag_ = InTag::Between;
    std::optional<std::string> name_;  // of the latest tag
    bool is_text_ = false;

    /// A value that could be text instead, where only the other properties can tell.
    struct Doubt {
        size_t start;  ///< In `held_`.
        size_t length;
        std::string as_text;
    };
    std::string held_;  // the object so far, if its schema has alternatives
    std::vector<Doubt> doubts_;
};

}  // namespace quern
