#include "chat/argument_reader.h"

#include <array>
#include <nlohmann/json.hpp>

#include "chat/loose_json.h"

namespace quern {

namespace {

using Found = UnreadText::Found;
using Status = ArgumentReader::Status;

Status unless_found(Found found) { return found == Found::Maybe ? Status::Reading : Status::Malformed; }

/// Takes what is certain to come before the tag's end, and that end too if it is there.
std::pair<std::string, bool> take_content(UnreadText& text, const grammar::Tags& tags) {
    const std::array ends{tags.padding + tags.closing, tags.closing};
    std::string content = text.take(text.before(ends));
    const UnreadText::Match end = text.starts_with(ends);
    if (end.found == Found::Yes) text.take(ends[end.which].size());
    return {std::move(content), end.found == Found::Yes};
}

}  // namespace

Status ArgumentReader::read(UnreadText& text, std::string& certain) {
    if (format_->arguments != CallFormat::Arguments::Tagged) return read_object(text, certain);
    std::string& json = types_ && types_->has_alternatives() ? held_ : certain;
    std::optional<Status> status;
    while (!status) {
        switch (in_tag_) {
            case InTag::Between: status = read_between_tags(text, json); break;
            case InTag::Name: status = read_name(text, json); break;
            case InTag::Text: status = read_tags_text(text, json); break;
            case InTag::Value: status = read_tags_value(text, json); break;
            case InTag::Padding:
                const Found padded = text.starts_with({&format_->tags.padding, 1}).found;
                if (padded == Found::Maybe) return Status::Reading;
                if (padded == Found::Yes) text.take(format_->tags.padding.size());
                in_tag_ = is_text_ ? InTag::Text : InTag::Value;
        }
    }
    if (status == Status::Done && !held_.empty()) certain += settle_doubts();
    return *status;
}

/// The first reading that the schema takes. Bit i of `texts` makes doubt i text.
std::string ArgumentReader::settle_doubts() const {
    constexpr size_t kMostDoubts = 8;
    const size_t count = std::min(doubts_.size(), kMostDoubts);
    for (unsigned texts = 0; count > 0 && texts < 1U << count; ++texts) {
        std::string json = held_;
        for (size_t i = count; i-- > 0;) {
            if ((texts >> i & 1) != 0) json.replace(doubts_[i].start, doubts_[i].length, doubts_[i].as_text);
        }
        if (is_json(json) && types_->takes_object(Json::parse(json))) return json;
    }
    return held_;
}

/// JSON is passed on as it comes. The quoted notation is converted once it is whole.
Status ArgumentReader::read_object(UnreadText& text, std::string& json) {
    const std::string& own_quote = format_->notation.quote;
    const std::string quote = own_quote.empty() ? "\"" : own_quote;
    if (raw_.empty() && !text.skip_spaces()) return Status::Reading;
    if (raw_.empty() && text.view().front() != '{') return Status::Malformed;
    do {
        const Found quoted = is_escaped_ ? Found::No : text.starts_with({&quote, 1}).found;
        if (text.view().empty() || quoted == Found::Maybe) return Status::Reading;
        const std::string unit = text.take(quoted == Found::Yes ? quote.size() : 1);
        raw_ += unit;
        if (own_quote.empty()) json += unit;
        is_escaped_ = own_quote.empty() && in_string_ && !is_escaped_ && unit == "\\";
        if (quoted == Found::Yes) in_string_ = !in_string_;
        if (!in_string_) depth_ += unit == "{" ? 1 : unit == "}" ? -1 : 0;
    } while (depth_ > 0);
    if (own_quote.empty()) return is_json(raw_) ? Status::Done : Status::Malformed;
    const std::optional<std::string> strict = to_strict_json(raw_, own_quote);
    json += strict.value_or("");
    return strict ? Status::Done : Status::Malformed;
}

std::optional<Status> ArgumentReader::read_between_tags(UnreadText& text, std::string& json) {
    const UnreadText::Match next =
        text.take_loosely(std::array{format_->tags.before_name, format_->call_close.front()});
    if (next.found != Found::Yes) return unless_found(next.found);
    if (next.which == 1) {
        json += name_ ? "}" : "{}";
        return Status::Done;
    }
    json += name_ ? ", " : "{";
    name_ = "";
    in_tag_ = InTag::Name;
    return std::nullopt;
}

std::optional<Status> ArgumentReader::read_name(UnreadText& text, std::string& json) {
    const grammar::Tags& tags = format_->tags;
    *name_ += text.take(text.view().find(tags.before_text.front()));
    const UnreadText::Match next = text.take_loosely(std::array{tags.before_text, tags.before_value});
    if (next.found != Found::Yes) return unless_found(next.found);
    is_text_ = tags.before_text != tags.before_value ? next.which == 0 : types_ && types_->takes_only_text(*name_);
    json += '"' + json_escaped(*name_) + (is_text_ ? "\": \"" : "\": ");
    in_tag_ = InTag::Padding;
    return std::nullopt;
}

std::optional<Status> ArgumentReader::read_tags_text(UnreadText& text, std::string& json) {
    const auto [content, is_whole] = take_content(text, format_->tags);
    json += json_escaped(content);
    if (!is_whole) return Status::Reading;
    json += '"';
    in_tag_ = InTag::Between;
    return std::nullopt;
}

std::optional<Status> ArgumentReader::read_tags_value(UnreadText& text, std::string& json) {
    const grammar::Tags& tags = format_->tags;
    const auto [content, is_whole] = take_content(text, tags);
    raw_ += content;
    if (!is_whole) return Status::Reading;
    const bool may_be_text = tags.before_text == tags.before_value && (!types_ || types_->takes(*name_, raw_));
    const std::optional<std::string> value = to_strict_json(raw_);
    const bool is_value =
        value && !value->starts_with('"') && (!may_be_text || !types_ || types_->takes(*name_, Json::parse(*value)));
    const std::string as_text = '"' + json_escaped(raw_) + '"';
    if (is_value && may_be_text && &json == &held_) doubts_.push_back({json.size(), value->size(), as_text});
    json += is_value ? *value : as_text;
    raw_.clear();
    in_tag_ = InTag::Between;
    return std::nullopt;
}

}  // namespace quern
