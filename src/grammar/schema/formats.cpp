#include "grammar/schema/formats.h"

#include "base/error.h"

namespace quern::grammar {

namespace {

std::string date() {
    constexpr std::string_view kYear = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])";
    constexpr std::string_view kDay =
        "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
    constexpr std::string_view kMultipleOfFour = "(0[48]|[2468][048]|[13579][26])";
    return fmt::format("({0}-{1}|([0-9][0-9]{2}|{2}00)-02-29)", kYear, kDay, kMultipleOfFour);
}

std::string time_of_day() {
    return fmt::format(R"({0}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{0}))", "([01][0-9]|2[0-3]):[0-5][0-9]");
}

std::string duration() {
    constexpr std::string_view kNumber = "[0-9]{1,9}";
    const std::string time = fmt::format("T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)", kNumber);
    return fmt::format("P(({0}Y({0}M({0}D)?)?|{0}M({0}D)?|{0}D)({1})?|{1}|{0}W)", kNumber, time);
}

std::string hostname() { return fmt::format(R"({0}(\.{0})*)", "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"); }

std::string email() { return fmt::format(R"({0}(\.{0})*@{1})", "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+", hostname()); }

std::string ipv4() { return fmt::format(R"({0}(\.{0}){{3}})", "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"); }

/// Eight groups, the last two of which may be an IPv4 address. "::" stands for at least one.
std::string ipv6() {
    constexpr std::string_view kGroup = "[0-9a-fA-F]{1,4}";
    std::string regex = fmt::format("({0}:){{6}}({0}:{0}|{1})", kGroup, ipv4());
    for (int before = 0; before <= 7; ++before) {
        const int after = 7 - before;
        regex += before == 0 ? "|::(" : fmt::format("|({}:){{{}}}:(", kGroup, before);
        if (after >= 1) regex += fmt::format("|({0}:){{0,{1}}}{0}", kGroup, after - 1);
        if (after >= 2) regex += fmt::format("|({}:){{0,{}}}{}", kGroup, after - 2, ipv4());
        regex += ")";
    }
    return regex;
}

/// RFC 3986.
std::string uri(bool may_be_relative) {
    const auto plain = [](std::string_view more) {
        return fmt::format("([a-zA-Z0-9._~!$&'()*+,;={}-]|%[0-9a-fA-F]{{2}})", more);
    };
    const std::string authority = fmt::format(R"(//({}*@)?({}*|\[({})\])(:[0-9]*)?)", plain(":"), plain(""), ipv6());
    const std::string segments = fmt::format("(/{}*)?", plain(":@/"));
    const std::string path = fmt::format("({0}{1}|/?({2}+{1})?)", authority, segments, plain(":@"));
    const std::string ending = fmt::format(R"((\?{0}*)?(#{0}*)?)", plain(":@/?"));
    const std::string absolute = "[a-zA-Z][a-zA-Z0-9+.-]*:" + path;
    if (!may_be_relative) return absolute + ending;
    return fmt::format("({0}|({1}|{2}+){3}|(/({4}+{3})?)?){5}", absolute, authority, plain("@"), segments, plain(":@"),
                       ending);
}

}  // namespace

std::optional<Format> find_format(std::string_view name) {
    const std::string pointer = "(/([^~/]|~[01])*)*";
    if (name == "date") return Format{date()};
    if (name == "time") return Format{time_of_day()};
    if (name == "date-time") return Format{date() + "T" + time_of_day()};
    if (name == "duration") return Format{duration()};
    if (name == "uuid") return Format{"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"};
    if (name == "email" || name == "idn-email") return Format{email()};
    if (name == "hostname") return Format{hostname(), {0, 253}};
    if (name == "ipv4") return Format{ipv4()};
    if (name == "ipv6") return Format{ipv6()};
    if (name == "uri" || name == "iri") return Format{uri(false)};
    if (name == "uri-reference" || name == "iri-reference") return Format{uri(true)};
    if (name == "json-pointer") return Format{pointer};
    if (name == "relative-json-pointer") return Format{"(0|[1-9][0-9]*)(#|" + pointer + ")"};
    if (name == "idn-hostname" || name == "regex" || name == "uri-template")
        fail("the format {} cannot be enforced; remove it, or give a pattern instead", quote(name));
    return std::nullopt;
}

}  // namespace quern::grammar
