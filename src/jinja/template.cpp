#include "jinja/template.h"

#include <nlohmann/json.hpp>

#include "jinja/builtins.h"
#include "jinja/interpreter.h"
#include "jinja/lexer.h"
#include "jinja/parser.h"
#include "jinja/refusal.h"

namespace quern::jinja {

namespace {

class JsonImporter {
public:
    JsonImporter(Budget& budget, const Trust& trust) : budget_(budget), trust_(trust) {}

    Value convert(const Json& json, int depth) {
        if (json.is_structured()) budget_.check_nesting(depth);
        if (json.is_object()) return convert_object(json, depth);
        if (json.is_array()) {
            List items(budget_);
            for (const Json& item : json) items.add(convert(item, depth + 1));
            return items;
        }
        if (json.is_string()) {
            const auto& text = json.get_ref<const std::string&>();
            return Text(budget_, text, trust_ && trust_(keys_, text) ? Source::Template : Source::Input);
        }
        if (json.is_boolean()) return json.get<bool>();
        if (json.is_number_unsigned()) return Integer{json.get<uint64_t>()};
        if (json.is_number_integer()) return Integer{json.get<int64_t>()};
        if (json.is_number()) return json.get<double>();
        return None{};
    }

private:
    Dict convert_object(const Json& object, int depth) {
        Dict entries(budget_);
        for (const auto& [key, json] : object.get_ref<const Json::object_t&>()) {
            keys_.emplace_back(key);
            entries.set(Text(budget_, key, Source::Input), convert(json, depth + 1));
            keys_.pop_back();
        }
        return entries;
    }

    Budget& budget_;
    const Trust& trust_;
    std::vector<std::string_view> keys_;
};

}  // namespace

struct Template::Parsed {
    Statements statements;
    Limits limits;
};

Template::Template(std::string_view source, const Limits& limits)
    : parsed_(std::make_shared<Parsed>(Parsed{parse(source, limits), limits})) {}

MarkedText Template::render(const Json& variables, const Trust& trust,
                            std::chrono::system_clock::time_point now) const {
    Budget budget(parsed_->limits);  // first, since every value hands its memory back to it
    int line = 1;
    try {
        NamespaceStore namespaces(budget);
        const Dict functions = global_functions(budget, namespaces, now);
        const Value given = JsonImporter(budget, trust).convert(variables, 1);
        Scope scope(budget);
        for (const Dict* names : {&functions, &given.dict()}) {
            for (const auto& [name, value] : *names) scope.set(name.text().view(), value);
        }
        return Interpreter(budget, line).render(parsed_->statements, scope).marked();
    } catch (const Refusal&) {
        throw;
    } catch (const Error& error) {
        throw LineError(line, error.what());
    }
}

}  // namespace quern::jinja
