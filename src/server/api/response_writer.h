#pragma once

#include "server/call.h"
#include "server/query.h"

namespace quern::server {

/// Builds a response of OpenAI's Responses API from a job's reports, and tells a stream of each change.
class ResponseWriter {
public:
    /// `stream` may be null.
    ResponseWriter(const Query& query, const Field& body, Call* stream);

    void add(const Report& report);
    void finish(const Report& whole);
    void fail(const HttpError& error);

    bool has_sent_events() const { return stream_ != nullptr && events_ > 0; }
    const Json& response() const { return response_; }

private:
    using Kind = ReplyPiece::Kind;

    void open_item(Kind kind, const std::string& name);
    void add_text(const std::string& text);
    void close_item(const char* status);
    Json describe_part() const;
    void send(const std::string& type, const Json& fields);
    void send_for_item(const std::string& type, Json fields);

    const Tokenizer& tokenizer_;
    Call* stream_;
    int events_ = 0;
    Json response_;  // with the items that are done

    std::optional<Kind> kind_;  // of the open item
    Json item_;
    std::string text_;
    std::vector<Score> scores_;
    std::vector<Score> unsent_scores_;  // of tokens whose text has not come yet
};

}  // namespace quern::server
