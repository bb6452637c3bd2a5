#include <gtest/gtest.h>

#include "jinja/rendering.h"

namespace quern::test {
namespace {

std::string marks_of(const std::string& source) {
    return show_marks(render(source, R"({"s": "a é", "empty": "", "lines": "a\r\nb", "d": {"k": "v\n<", "n": 1}})"));
}

TEST(Marks, CoverOnlyInput) {
    EXPECT_EQ(marks_of("<{{ s }}>{{ 'a' }}{{ d.n }}"), "<«a é»>a1");
    EXPECT_EQ(marks_of("{{ s }}{{ empty }}{{ s }}-{{ empty }}"), "«a éa é»-");
    EXPECT_EQ(marks_of("{% for key in d %}{{ key }},{% endfor %}"), "«k»,«n»,");
}

TEST(Marks, SurviveOperators) {
    EXPECT_EQ(marks_of("{{ '<' + s + '>' }}{{ '<' ~ s }}"), "<«a é»><«a é»");
    EXPECT_EQ(marks_of("{{ (s + '-') * 2 }}"), "«a é»-«a é»-");
    EXPECT_EQ(marks_of("{{ ('<' + s + '>')[2:] }}|{{ (s + '>')[::-1] }}|{{ s[2] }}"), "« é»>|>«é a»|«é»");
    EXPECT_EQ(marks_of("{% for c in '<' + s %}{{ c }}.{% endfor %}"), "<.«a».« ».«é».");
}

TEST(Marks, SurviveCutting) {
    EXPECT_EQ(marks_of("{{ ('<' + s + '>').split() | join('+') }}"), "<«a»+«é»>");
    EXPECT_EQ(marks_of("{{ (s + '> b').rsplit(' ', 1)[0] }}"), "«a é»>");
    EXPECT_EQ(marks_of("{{ s.partition(' ') | join('+') }}"), "«a»+« »+«é»");
    EXPECT_EQ(marks_of("{{ (' ' + s + '> ') | trim }}{{ s.removeprefix('a') }}"), "«a é»>« é»");
    EXPECT_EQ(marks_of("{{ lines.splitlines() | join('+') }}"), "«a»+«b»");
    EXPECT_EQ(marks_of("{{ (s * 3) | truncate(4, true, '.', 0) }}"), "«a é».");
}

TEST(Marks, SurviveRewriting) {
    EXPECT_EQ(marks_of("{{ s | replace(' ', '_') }}|{{ '<x>'.replace('x', s) }}"), "«a»_«é»|<«a é»>");
    EXPECT_EQ(marks_of("{{ ('ß' + s) | upper }}|{{ s | title }}|{{ s.swapcase() | lower }}"), "SS«A É»|«A É»|«a é»");
    EXPECT_EQ(marks_of("{{ lines | indent(1) }}|{{ s | center(5) }}|{{ s.join('<>') }}"), "«a\n» «b»| «a é» |<«a é»>");
    EXPECT_EQ(marks_of("{{ '<' | safe + d.k }}"), "<«v\n&lt;»");
}

TEST(Marks, SurvivePrinting) {
    EXPECT_EQ(marks_of("{{ d | tojson }}"), R"({"«k»": "«v\n<»", "«n»": 1})");
    EXPECT_EQ(marks_of("{{ [s, 'b'] }}{{ s | tojson(true) }}"), R"(['«a é»', 'b']"«a \u00e9»")");
    EXPECT_EQ(marks_of("{{ '<%s>' % s }}{{ '<{:>4}>'.format(s) }}"), "<«a é»>< «a é»>");
    EXPECT_EQ(marks_of("{{ (s + '{}').format('b') }}{{ (s + '%s') % 'b' }}{{ strftime_now(s) }}"), "«a é»b«a é»b«a é»");
}

TEST(Marks, SurviveBlocks) {
    EXPECT_EQ(marks_of("{% macro m(x) %}<{{ x }}{{ caller() }}>{% endmacro %}{% call m(s) %}-{{ s }}{% endcall %}"),
              "<«a é»-«a é»>");
    EXPECT_EQ(marks_of("{% set x %}<{{ s }}{% endset %}{% filter upper %}{{ x }}b{% endfilter %}"), "<«A É»B");
    EXPECT_EQ(marks_of("{% set ns = namespace(x=s) %}{% set ns.x = ns.x + '>' %}{{ ns.x }}"), "«a é»>");
}

}  // namespace
}  // namespace quern::test
