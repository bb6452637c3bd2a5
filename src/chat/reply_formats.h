// How each family writes its reasoning and its tool calls. These are data: one parser, one writer and one grammar serve
// them all.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/builder.h"

namespace quern {

struct ReasoningFormat {
    std::string name;
    std::string open;
    std::string close;
    std::string padding{};  ///< Between that and the answer.
    /// If these are set, a reply is a series of messages, each of which but the last ends in `close`.
    std::string answer_open{};
    std::string remark_open{};  ///< For text before a call.

    bool has_channels() const { return !answer_open.empty(); }
};

/// Ways to write one thing, of which templates use the first. In any of them, `kCallId` stands for a call's id.
using Spellings = std::vector<std::string>;
constexpr std::string_view kCallId = "{id}";

/// Calls are written as
///
///     section_open  call_open NAME name_close ARGUMENTS call_close  separator  call_open ...  section_close
struct CallFormat {
    enum class Arguments { Json, Quoted, Tagged };

    std::string name;
    /// What the calls start with, wherever in a reply they come. If it is empty, they come only at the start of a
    /// message, and are known by their opening with a tool's name.
    std::string trigger;
    std::string section_open{};
    Spellings call_open;
    Spellings name_close{""};
    Spellings call_close{""};
    std::string separator{};
    std::string section_close{};
    bool is_parallel = true;

    Arguments arguments = Arguments::Json;
    grammar::Notation notation{};  ///< For Quoted.
    grammar::Tags tags{};          ///< For Tagged.
};

std::span<const ReasoningFormat> reasoning_formats();
/// The first is the generic one.
std::span<const CallFormat> call_formats();

}  // namespace quern
