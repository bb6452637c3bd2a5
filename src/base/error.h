#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace quern {

/// Bad input or a failing environment. The message is one line: the cause, then "; " and the remedy if there is one.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
    throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// The system's wording for the current `errno`.
std::string last_system_error();

/// Text from a file or a server, made fit for a one-line message: quoted, control bytes escaped, long text cut.
std::string quote(std::string_view text);

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace quern

/// Guards against quern's own bugs, in every build type. Input is checked with `fail` instead.
#define QUERN_ASSERT(condition) ((condition) ? void() : ::quern::assertion_failed(#condition, __FILE__, __LINE__))
