// The input is a template.
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "chat/builtin_templates.h"
#include "fuzz/harness.h"
#include "jinja/refusal.h"
#include "jinja/template.h"

namespace quern::fuzz {

namespace {

/// Low enough that a template which runs into them is quick.
constexpr jinja::Limits kLimits{.steps = 50'000, .text_bytes = 1 << 18, .items = 1 << 12, .memory_bytes = 1 << 22};

const Json& fixture() {
    static const Json json = read_json_object("tests/data/templates/language.json");
    return json;
}

Inputs seeds() {
    Inputs sources{read_file("tests/data/templates/agent.jinja")};
    for (const Json& each : fixture()["cases"]) sources.push_back(each["template"]);
    for (const BuiltinTemplate& builtin : builtin_templates()) sources.push_back(builtin.source());
    return sources;
}

Json variables() {
    Json all = read_json_object("tests/data/templates/agent.json")["cases"].back()["variables"];
    all.update(fixture()["variables"]);
    return all;
}

void run(std::string_view input) {
    static const Json given = variables();
    const jinja::Template parsed(input, kLimits);
    MarkedText output;
    try {
        output = parsed.render(given, {}, {});
    } catch (const jinja::Refusal&) {
        fail("the template objects");  // in its own words, which may be any
    }
    require(output.text.size() <= kLimits.text_bytes, "the output is within its limit");
    size_t end = 0;
    for (const ByteRange& mark : output.from_input) {
        require(end <= mark.begin && mark.begin < mark.end && mark.end <= output.text.size(),
                "the marks ascend within the output");
        end = mark.end;
    }
    const MarkedText again = parsed.render(given, {}, {});
    require(again.text == output.text && again.from_input == output.from_input, "rendering leaves nothing behind");
}

}  // namespace

const Target kJinja{"jinja", seeds, run};

}  // namespace quern::fuzz
