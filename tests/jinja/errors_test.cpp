#include <gtest/gtest.h>

#include "jinja/refusal.h"
#include "jinja/rendering.h"
#include "support/errors.h"

namespace quern::test {
namespace {

TEST(Errors, NameWhatIsNotSupported) {
    EXPECT_ERROR(render("\n{% include 'a' %}"), "line 2: the tag 'include' is not supported");
    EXPECT_ERROR(render("\n\n{{ 1 | urlize }}"), "line 3: the filter 'urlize' is not supported");
    EXPECT_ERROR(render("{% if 1 %}\n{{ 1 is prime }}{% endif %}"), "line 2: the test 'prime' is not supported");
    EXPECT_ERROR(render("{{ 'a'.encode() }}"), "line 1: the method 'encode' is not supported");
    EXPECT_ERROR(render("{{ lipsum() }}"), "the function 'lipsum' is not supported");
    EXPECT_ERROR(render("{{ '{0.a}'.format(1) }}"), "the format '{0.a}' is not supported");
    EXPECT_ERROR(render("{{ '\\N{DASH}' }}"), "the escape \\N is not supported");
    EXPECT_ERROR(render("{{ [1] | select }}"), "cannot print a generator");
    EXPECT_ERROR(render("{{ [].append(1) }}"), "the method 'append' changes a value");
}

TEST(Errors, GiveTheLineOfASyntaxError) {
    EXPECT_ERROR(render("{# a\r\nb #}\r\n{{ 'c\nd' ) }}"), "line 4: ");
    EXPECT_ERROR(render("\n{{ a\n\n"), "line 2: a tag is never closed");
    EXPECT_ERROR(render("{% for a in b %}\n{% endif %}"), "line 2: the tag 'endif' is out of place");
    EXPECT_ERROR(render("{% if a %}\nb"), "line 2: expected 'endif' but found the end");
    EXPECT_ERROR(render("a\n\xFF"), "line 2: the text is not UTF-8");
    EXPECT_ERROR(render("{{ '\\ud800' }}"), "is not a character");
}

TEST(Errors, GiveTheLineOfAFailingExpression) {
    EXPECT_ERROR(render("{% macro m() %}\n{{ a.b }}\n{% endmacro %}\n{{ m() }}"), "line 2: 'a' is undefined");
    EXPECT_ERROR(render("{% macro m() %}\n{{ 1 }}\n{% endmacro %}\n{{ m() + 1 }}"),
                 "line 4: cannot apply '+' to str and int");
    EXPECT_ERROR(render("{{ 'a'\n+ {}['content']\n}}"), "line 2: 'content' is undefined");
}

TEST(Errors, RefuseAMacroOrLoopKeptPastItsBlock) {
    const std::string start = "{% set ns = namespace() %}{% for i in [1] %}{% macro m() %}{% endmacro %}";
    EXPECT_ERROR(render(start + "{% set ns.x = m %}{% endfor %}{{ ns.x() }}"), "using a macro after its block");
    EXPECT_ERROR(render(start + "{% set ns.x = loop %}{% endfor %}{{ ns.x.index }}"), "using a loop after its block");
}

TEST(Errors, CarryATemplatesOwnWordsOnOneLine) {
    EXPECT_THROW(render("{{ raise_exception('no') }}"), jinja::Refusal);
    EXPECT_EQ(error_of([] { render("{{ raise_exception('Roles must\nalternate\x1B') }}"); }), "Roles must alternate ");
    EXPECT_EQ(error_of([] { render("{{ raise_exception('a' * 401) }}"); }), std::string(400, 'a') + "...");
}

}  // namespace
}  // namespace quern::test
