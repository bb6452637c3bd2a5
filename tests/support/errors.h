#pragma once

#include <gmock/gmock.h>

#include <string>

#include "base/error.h"

namespace quern::test {

/// The message of the Error that `action` throws, checked to be one line.
template <class Action>
std::string error_of(Action action) {
    try {
        action();
    } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::Not(testing::HasSubstr("\n")));
        return error.what();
    }
    ADD_FAILURE() << "no error was thrown";
    return {};
}

}  // namespace quern::test

/// Expects `statement` to throw a one-line Error that contains `text`.
#define EXPECT_ERROR(statement, text) \
    EXPECT_THAT(::quern::test::error_of([&] { statement; }), ::testing::HasSubstr(text))
