#include "base/base64.h"

#include <gtest/gtest.h>

namespace quern::test {
namespace {

std::vector<std::byte> bytes_of(std::string_view text) {
    const auto bytes = std::as_bytes(std::span(text));
    return {bytes.begin(), bytes.end()};
}

TEST(Base64, FollowsTheExamplesOfRfc4648) {
    const std::pair<std::string_view, std::string_view> examples[] = {
        {"", ""}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foo", "Zm9v"}, {"foob", "Zm9vYg=="}, {"foobar", "Zm9vYmFy"}};
    for (const auto& [plain, coded] : examples) {
        EXPECT_EQ(to_base64(bytes_of(plain)), coded);
        EXPECT_EQ(from_base64(coded), bytes_of(plain));
    }
}

TEST(Base64, ReadsBothAlphabetsAndNothingElse) {
    EXPECT_EQ(to_base64(bytes_of("\xFB\xFF")), "+/8=");
    EXPECT_EQ(from_base64("-_\r\n8"), bytes_of("\xFB\xFF"));
    EXPECT_EQ(from_base64("a.png"), std::nullopt);
    EXPECT_EQ(from_base64("Zm\xC3\xA9"), std::nullopt);
}

}  // namespace
}  // namespace quern::test
