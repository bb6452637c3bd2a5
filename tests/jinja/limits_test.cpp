#include <gtest/gtest.h>

#include "jinja/rendering.h"
#include "support/errors.h"

namespace quern::test {
namespace {

std::string repeated(const std::string& text, int count) {
    std::string result;
    while (count-- > 0) result += text;
    return result;
}

/// Applies `update` to `ns.x`, `count` times.
std::string iterated(const std::string& start, const std::string& update, int count) {
    return fmt::format("{{% set ns = namespace(x={}) %}}{{% for i in range({}) %}}{{% set ns.x = {} %}}{{% endfor %}}",
                       start, count, update);
}

TEST(Limits, SourceSize) {
    EXPECT_EQ(render(std::string(1 << 20, 'a')).text.size(), 1 << 20);
    EXPECT_ERROR(render(std::string((1 << 20) + 1, 'a')), "the template passes the limit of 1048576 bytes");
    EXPECT_EQ(render("{{ " + std::string(256, 'a') + " }}").text, "");
    EXPECT_ERROR(render("{{ " + std::string(257, 'a') + " }}"), "a name passes the limit of 256 bytes");
}

TEST(Limits, SyntaxNesting) {
    struct Shape {
        std::string head, open, middle, close, tail;
    };
    for (const Shape& shape : {
             Shape{"{{ ", "(", "1", ")", " }}"},
             Shape{"{{ ", "[", "1", "]", " }}"},
             Shape{"{{ ", "not ", "1", "", " }}"},
             Shape{"{{ ", "-", "1", "", " }}"},
             Shape{"{{ ", "", "1", " + 1", " }}"},
             Shape{"{{ ", "", "1", " | abs", " }}"},
             Shape{"{{ ", "", "'a'", "[0]", " }}"},
             Shape{"{{ ", "0 if 0 else ", "1", "", " }}"},
             Shape{"", "{% if 1 %}", "{{ 1 }}", "{% endif %}", ""},
             Shape{"{% set ", "(", "x", ")", " = 1 %}{{ x }}"},
         }) {
        const auto nested = [&](int count) {
            return shape.head + repeated(shape.open, count) + shape.middle + repeated(shape.close, count) + shape.tail;
        };
        EXPECT_NE(render(nested(255)).text, "") << nested(2);
        EXPECT_ERROR(render(nested(256)), "the syntax nests past the limit of 256 levels") << nested(2);
    }
}

TEST(Limits, ValueNesting) {
    // The namespace is one level.
    EXPECT_EQ(render(iterated("0", "[ns.x]", 255) + "{{ ns.x | tojson | length }}{{ ns.x == ns.x[0] }}").text,
              "511False");
    for (const char* wrap : {"[ns.x]", "{'a': ns.x}", "[ns.x].copy", "joiner(ns.x)", "cycler(ns.x)"}) {
        EXPECT_ERROR(render(iterated("0", wrap, 256)), "values nest past the limit of 256 levels") << wrap;
    }
    EXPECT_EQ(render("{{ a }}", R"({"a": [[1]]})", {.nesting = 3}).text, "[[1]]");
    EXPECT_ERROR(render("", R"({"a": [[[1]]]})", {.nesting = 3}), "values nest past the limit of 3 levels");
}

TEST(Limits, RunDepth) {
    EXPECT_EQ(render("{{ [[1]] | length }}", "{}", {.run_depth = 5}).text, "1");
    EXPECT_ERROR(render("{{ [[1]] | length }}", "{}", {.run_depth = 4}), "recursion passes the limit of 4 levels");
    for (const char* endless : {
             "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
             "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
             "{% macro m() %}{% for i in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}",
             "{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}",
             "{% set ns = namespace() %}{% set ns.self = [ns] %}{{ ns }}",
             "{{ 'a' | map(*['map'] * 1100) }}",
         }) {
        EXPECT_ERROR(render(endless), "recursion passes the limit of 1024 levels") << endless;
    }
}

TEST(Limits, NamespacesAreFreedWithoutRecursion) {
    EXPECT_EQ(render(iterated("0", "namespace(inner=ns.x, outer=ns)", 100'000) + "ok").text, "ok");
}

TEST(Limits, Steps) {
    const jinja::Limits few{.steps = 100'000};
    EXPECT_EQ(render("{% for i in range(100) %}{% endfor %}ok", "{}", few).text, "ok");
    const std::string doubled = iterated("(0,)", "(ns.x, ns.x)", 100);  // 2^100 leaves in a few kilobytes
    for (const std::string& slow : {
             std::string("{% set r = range(1000) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}"),
             std::string("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(50) }}"),
             doubled + "{{ ns.x }}",
             doubled + "{{ ns.x | tojson }}",
             doubled + "{{ {ns.x: 1} }}",
             doubled + "{% set y = ns.x %}" + doubled + "{{ ns.x == y }}",
             iterated("'a' * 10000", "ns.x if 'b' not in ns.x", 1000),
             iterated("'a' * 10000", "ns.x[:]", 1000),
             iterated("[0] * 1000", "ns.x if 1 not in ns.x", 1000),
             iterated("[''] * 1000", "ns.x if not ns.x | join", 1000),
         }) {
        EXPECT_ERROR(render(slow, "{}", few), "rendering passes the limit of 100000 steps") << slow;
    }
}

TEST(Limits, TextSize) {
    const jinja::Limits small{.text_bytes = 100};
    EXPECT_EQ(render("{{ 'a' * 99 }}b", "{}", small).text.size(), 100);
    EXPECT_ERROR(render("{{ 'a' * 100 }}b", "{}", small), "text passes the limit of 100 bytes");
    EXPECT_ERROR(render(iterated("'a'", "ns.x + ns.x", 7), "{}", small), "text passes the limit of 100 bytes");
    for (const char* huge : {"'ab' * 2 ** 100", "'a' | center(2 ** 62)", "'a' | indent(2 ** 40)", "'%99999999999s' % 1",
                             "'{:99999999999}'.format(1)", "[1] | tojson(indent=2 ** 40)", "'a' * (2 ** 26 + 1)"}) {
        EXPECT_ERROR(render(fmt::format("{{{{ {} }}}}", huge)), "text passes the limit of 67108864 bytes") << huge;
    }
    EXPECT_EQ(render("{{ '%.500f' % 1 }}").text.size(), 502);
    EXPECT_ERROR(render("{{ '%.501f' % 1 }}"), "a precision passes the limit of 500 digits");
}

TEST(Limits, Items) {
    const jinja::Limits small{.items = 20};
    EXPECT_EQ(render("{{ ([0] * 20) | length }}", "{}", small).text, "20");
    EXPECT_EQ(render("{{ (s ~ '-') * 20 }}", R"({"s": "a"})", small).from_input.size(), 20);
    EXPECT_ERROR(render("{{ (s ~ '-') * 21 }}", R"({"s": "a"})", small), "limit of 20 separate pieces of input");
    for (const char* many :
         {"[0] * 21", "[0] * 2 ** 100", "('a' * 21) | list", "(',' * 20).split(',')",
          "dict(dict.fromkeys(range(20)), a=1)", "[1] | slice(2 ** 60)", "[1] | batch(2 ** 60, 0)"}) {
        EXPECT_ERROR(render(fmt::format("{{{{ {} }}}}", many), "{}", small), "passes the limit of 20 items") << many;
    }
}

TEST(Limits, MemoryCountsOnlyWhatIsAlive) {
    const jinja::Limits small{.memory_bytes = 100'000};
    EXPECT_EQ(render(iterated("[]", "['a' * 1000]", 200) + "ok", "{}", small).text, "ok");
    EXPECT_ERROR(render(iterated("[]", "ns.x + ['a' * 1000]", 200), "{}", small), "limit of 100000 bytes of memory");
}

TEST(Limits, Integers) {
    EXPECT_EQ(render("{{ 2 ** 126 - 1 + 2 ** 126 }}").text, "170141183460469231731687303715884105727");
    EXPECT_EQ(render("{{ 1 ** (2 ** 100) }} {{ [1][2 ** 100:] }} {{ 'ab'[::-(2 ** 100)] }}").text, "1 [] b");
    for (const char* wide : {"2 ** 126 + 2 ** 126", "2 ** 127", "-(-2 ** 127)", "(-2 ** 127) // -1", "1e39 | int",
                             "170141183460469231731687303715884105728"}) {
        EXPECT_ERROR(render(fmt::format("{{{{ {} }}}}", wide)), "line 1: an integer passes the limit of 128 bits")
            << wide;
    }
}

}  // namespace
}  // namespace quern::test
