#include "chat/reply_parser.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"

namespace quern {

namespace {

using Found = UnreadText::Found;
using Kind = ReplyPiece::Kind;

Spellings each_after(const std::string& prefix, Spellings spellings) {
    for (std::string& spelling : spellings) spelling.insert(0, prefix);
    return spellings;
}

}  // namespace

std::vector<std::string> ReplySyntax::triggers() const {
    if (calls == nullptr) return {};
    if (!calls->trigger.empty()) return {calls->trigger};
    // An answer of a given form may start like a call.
    const std::string close = is_exact && calls->name_close.size() == 1 ? calls->name_close.front() : "";
    std::vector<std::string> openings;
    for (const std::string& open : calls->call_open) {
        for (const auto& [name, types] : tools)
            openings.emplace_back(trimmed(std::string(open).append(name).append(close)));
    }
    return openings;
}

ReplyParser::ReplyParser(ReplySyntax syntax) : syntax_(std::move(syntax)), triggers_(syntax_.triggers()) {
    if (syntax_.reasoning != nullptr) {
        if (syntax_.start == ReplySyntax::Start::InReasoning) state_ = State::Reasoning;
        may_reason_ = syntax_.start == ReplySyntax::Start::Undecided || syntax_.reasoning->has_channels();
    }
    trims_text_ = syntax_.calls != nullptr && !syntax_.is_exact;
    unread_.append(std::exchange(syntax_.begun, {}));
    while (advance()) continue;
    std::erase_if(ready_, [](const ReplyPiece& piece) { return piece.kind <= Kind::Text; });
    spaces_.clear();
    if (state_ <= State::Text) given_bytes_ = unread_.view().size();
}

void ReplyParser::push(std::string_view text, std::vector<ReplyPiece>& pieces) {
    unread_.append(text);
    while (advance()) continue;
    for (const ReplyPiece& piece : std::exchange(ready_, {})) add_piece(pieces, piece.kind, piece.text);
}

void ReplyParser::finish(std::vector<ReplyPiece>& pieces) {
    unread_.close();
    push("", pieces);
}

void ReplyParser::add(Kind kind, std::string_view text) { add_piece(ready_, kind, text); }

void ReplyParser::add_trimmed(Kind kind, std::string_view text) {
    if (!has_written_) text.remove_prefix(std::min(text.find_first_not_of(kAsciiSpaces), text.size()));
    if (const size_t last = text.find_last_not_of(kAsciiSpaces); last != std::string_view::npos) {
        add(kind, std::exchange(spaces_, {}).append(text.substr(0, last + 1)));
        text.remove_prefix(last + 1);
        has_written_ = true;
    }
    spaces_ += text;
}

std::string ReplyParser::take_new(size_t bytes) {
    const size_t given = std::min(given_bytes_, bytes);
    given_bytes_ -= given;
    has_written_ = has_written_ || given > 0;
    return unread_.take(bytes).substr(given);
}

void ReplyParser::enter(State state) {
    if (state != State::Text) given_bytes_ = 0;
    state_ = state;
    has_written_ = false;
    spaces_.clear();
}

bool ReplyParser::advance() {
    switch (state_) {
        case State::Start: return read_start();
        case State::Reasoning: return read_reasoning();
        case State::Padding: return read_padding();
        case State::Text: return read_text();
        case State::SectionOpen:
            return expect(each_after(syntax_.calls->section_open, syntax_.calls->call_open), State::Name);
        case State::Name: return read_name();
        case State::NameClose: return expect(syntax_.calls->name_close, State::Arguments);
        case State::Arguments: return read_arguments();
        case State::CallClose: return expect(syntax_.calls->call_close, State::BetweenCalls);
        case State::BetweenCalls: return read_between_calls();
        case State::Malformed: unread_.take(unread_.view().size());
    }
    return false;
}

/// Of the reply, or of one of its messages. Whitespace stays until it is known what follows it.
bool ReplyParser::read_start() {
    const ReasoningFormat* reasoning = syntax_.reasoning;
    std::vector<std::string> markers{may_reason_ ? reasoning->open : "",
                                     reasoning != nullptr ? reasoning->answer_open : "",
                                     reasoning != nullptr ? reasoning->remark_open : ""};
    const size_t first_trigger = markers.size();
    markers.insert(markers.end(), triggers_.begin(), triggers_.end());
    const size_t spaces = std::min(unread_.view().find_first_not_of(kAsciiSpaces), unread_.view().size());
    const auto [found, which] = unread_.starts_with(markers, spaces);
    if (found == Found::Maybe) return false;
    if (found == Found::Yes && which >= first_trigger) {
        enter(State::SectionOpen);
        return true;
    }
    if (found == Found::Yes) take_new(spaces + markers[which].size());
    enter(found == Found::Yes && which == 0 ? State::Reasoning : State::Text);
    return true;
}

bool ReplyParser::read_reasoning() {
    const std::span close(&syntax_.reasoning->close, 1);
    add_trimmed(Kind::Reasoning, take_new(unread_.before(close)));
    if (unread_.starts_with(close).found != Found::Yes) return false;
    unread_.take(close.front().size());
    may_reason_ = syntax_.reasoning->has_channels();
    enter(State::Padding);
    return true;
}

bool ReplyParser::read_padding() {
    const std::string& padding = syntax_.reasoning->padding;
    if (syntax_.is_exact) {
        const Found found = unread_.starts_with({&padding, 1}).found;
        if (found == Found::Maybe) return false;
        if (found == Found::Yes) unread_.take(padding.size());
    } else if (!unread_.skip_spaces()) {
        return false;
    }
    enter(State::Start);
    return true;
}

bool ReplyParser::read_text() {
    const bool has_channels = syntax_.reasoning != nullptr && syntax_.reasoning->has_channels();
    std::vector<std::string> markers;
    if (!syntax_.is_exact)
        markers = {has_channels ? syntax_.reasoning->close : "",
                   syntax_.calls != nullptr ? syntax_.calls->trigger : ""};
    const std::string text = take_new(unread_.before(markers));
    trims_text_ ? add_trimmed(Kind::Text, text) : add(Kind::Text, text);

    const auto [found, which] = unread_.starts_with(markers);
    if (found != Found::Yes) return false;
    if (which == 0) unread_.take(markers[0].size());
    enter(which == 0 ? State::Start : State::SectionOpen);
    return true;
}

bool ReplyParser::expect(const Spellings& markers, State next) {
    const Found found = unread_.take_loosely(markers).found;
    // At the end, what is missing may only have been cut off.
    if (found == Found::Maybe || (found == Found::No && unread_.is_closed())) return false;
    enter(found == Found::Yes ? next : State::Malformed);
    return true;
}

bool ReplyParser::read_name() {
    if (name_.empty()) unread_.skip_spaces();
    const std::string_view text = unread_.view();
    name_ += unread_.take(std::find_if_not(text.begin(), text.end(), is_name_character) - text.begin());
    if (unread_.view().empty()) return false;
    const auto tool = syntax_.tools.find(std::exchange(name_, {}));
    if (tool != syntax_.tools.end()) {
        add(Kind::Call, tool->first);
        arguments_.emplace(*syntax_.calls, tool->second);
    }
    enter(tool != syntax_.tools.end() ? State::NameClose : State::Malformed);
    return true;
}

bool ReplyParser::read_arguments() {
    std::string json;
    const ArgumentReader::Status status = arguments_->read(unread_, json);
    add(Kind::Arguments, json);
    if (status == ArgumentReader::Status::Done) {
        add(Kind::CallEnd);
        enter(syntax_.calls->arguments == CallFormat::Arguments::Tagged ? State::BetweenCalls : State::CallClose);
    } else if (status == ArgumentReader::Status::Malformed && !unread_.is_closed()) {
        enter(State::Malformed);
    }
    return state_ != State::Arguments;
}

bool ReplyParser::read_between_calls() {
    const CallFormat& format = *syntax_.calls;
    Spellings markers = each_after(format.separator, format.call_open);
    markers.push_back(format.section_close);
    // At the end, anything that is still here is the start of one of those.
    if (unread_.is_closed()) return false;
    const auto [found, which] = unread_.take_loosely(markers);
    if (found == Found::Maybe) return false;
    trims_text_ = true;
    enter(found == Found::No ? State::Malformed : which + 1 < markers.size() ? State::Name : State::Text);
    return true;
}

}  // namespace quern
