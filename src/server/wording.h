// Parts of replies that several APIs write alike.
#pragma once

#include <ctime>
#include <span>
#include <string>

#include "base/json.h"
#include "scheduler/job.h"

namespace quern::server {

/// The prefix, then random letters and digits.
std::string new_id(std::string_view prefix);
/// Such as 2001-02-03T04:05:06Z.
std::string rfc3339(std::time_t time);
/// As Ollama gives durations.
inline int64_t nanoseconds(double seconds) { return static_cast<int64_t>(1e9 * seconds); }

/// "length" for a reply that was cut short, and otherwise "stop".
const char* stop_or_length(Finish finish);

/// Reasoning or text, as against any part of a call.
inline bool is_prose(ReplyPiece::Kind kind) {
    return kind == ReplyPiece::Kind::Reasoning || kind == ReplyPiece::Kind::Text;
}

/// Whether it has ended in order to have its calls made.
bool awaits_results(const Report& whole);

/// With control tokens spelled out.
std::string text_of(const Tokenizer& tokenizer, std::span<const Token> tokens);
/// A WrittenList of {id, token, logprob, bytes, top_logprobs}.
Json describe_scores(const Tokenizer& tokenizer, std::span<const Score> scores);
/// llama.cpp's `timings`.
Json describe_timings(const Usage& usage);

/// The shortest decimal that gives the float back. Widened as it is, 0.8 would be written 0.800000011920929.
double as_written(float value);

}  // namespace quern::server
