#include <gtest/gtest.h>

#include <ctime>
#include <nlohmann/json.hpp>
#include <thread>

#include "jinja/rendering.h"
#include "jinja/template.h"
#include "support/errors.h"

namespace quern::test {

MarkedText render(std::string_view source, std::string_view variables, const jinja::Limits& limits) {
    return jinja::Template(source, limits).render(parse_json(variables, "the variables"));
}

namespace {

TEST(Language, MatchesTransformers) {
    const Json fixture = read_json_object("tests/data/templates/language.json");
    ASSERT_FALSE(fixture["cases"].empty());
    for (const Json& test_case : fixture["cases"]) {
        const std::string source = test_case["template"];
        try {
            EXPECT_EQ(Json(jinja::Template(source).render(fixture["variables"]).text), test_case["output"]) << source;
        } catch (const Error& error) {
            EXPECT_TRUE(test_case["output"].is_null()) << source << "\n" << error.what();
        }
    }
}

TEST(Language, FormatsTheLocalTime) {
    std::tm local{};
    ASSERT_NE(::strptime("2024-07-06 15:04:05", "%Y-%m-%d %H:%M:%S", &local), nullptr);
    local.tm_isdst = -1;
    const auto now = std::chrono::system_clock::from_time_t(std::mktime(&local)) + std::chrono::microseconds(42);
    const jinja::Template stamp("{{ strftime_now('%A %-d %b %Y, %H:%M:%S.%f%z%Z 100%%') }}");
    EXPECT_EQ(stamp.render(Json::object(), {}, now).text, "Saturday 6 Jul 2024, 15:04:05.000042 100%");
}

TEST(Language, PassesBytesThatAreNotUtf8Through) {
    const Json variables = {{"text", "a\xFF\xE2\x82 "}};
    const jinja::Template shown("{{ text | trim | upper }}|{{ text | length }}|{{ text[::-1] }}|{{ text | tojson }}");
    EXPECT_EQ(shown.render(variables).text,
              "A\xFF\xE2\x82|5| \x82\xE2\xFF"
              "a|\"a\xFF\xE2\x82 \"");
}

TEST(Language, RendersOnSeveralThreadsAtOnce) {
    const jinja::Template total(
        "{% set ns = namespace(sum=0) %}{% for i in range(n) %}{% set ns.sum = ns.sum + i %}"
        "{% endfor %}{{ ns.sum }}");
    std::vector<std::jthread> threads;
    for (const int n : {1000, 2000, 3000}) {
        threads.emplace_back([&total, n] {
            EXPECT_EQ(total.render({{"n", n}}).text, std::to_string(n * (n - 1) / 2));
        });
    }
}

}  // namespace
}  // namespace quern::test
