#include "grammar/schema/json_values.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "grammar/numbering.h"

namespace quern::grammar {

Types type_of(const Json& value) {
    if (value.is_number()) return number_in(value) == std::floor(number_in(value)) ? kInteger : kFraction;
    if (value.is_string()) return kString;
    if (value.is_array()) return kArray;
    if (value.is_object()) return kObject;
    return value.is_boolean() ? kBoolean : kNull;
}

long double number_in(const Json& number) { return number.get<long double>(); }

const std::string& text_in(const Json& string) { return string.get_ref<const std::string&>(); }

std::vector<std::pair<std::string, const Json*>> members_of(const Json& container) {
    std::vector<std::pair<std::string, const Json*>> members;
    for (auto member = container.begin(); member != container.end(); ++member)
        members.emplace_back(container.is_object() ? member.key() : "", &member.value());
    return members;
}

std::string equality_key(const Json& value) {
    if (value.is_number()) return fmt::format("{:a}", number_in(value) + 0);  // which makes -0 zero
    if (value.is_string()) return equality_key(text_in(value));
    if (value.is_primitive()) return value.dump();
    auto members = members_of(value);
    if (value.is_object()) std::sort(members.begin(), members.end());
    std::string key = value.is_object() ? "{" : "[";
    for (const auto& [name, member] : members) key += fmt::format("{}:{}{},", name.size(), name, equality_key(*member));
    return key + "]";
}

std::string equality_key(const std::string& text) { return fmt::format("{}\"{}", text.size(), text); }

std::vector<std::string> json_spellings(const Json& scalar) {
    std::vector<std::string> spellings{scalar.dump(), scalar.dump(-1, ' ', true)};
    make_set(spellings);
    return spellings;
}

std::vector<std::string> json_spellings(const std::string& text) { return json_spellings(Json(text)); }

std::vector<std::string> pointer_steps(std::string_view fragment) {
    std::vector<std::string> steps;
    for (size_t i = 0; i < fragment.size(); ++i) {
        auto c = static_cast<unsigned char>(fragment[i]);
        const std::string_view next = fragment.substr(i + 1, 2);
        if (c == '%' && next.size() == 2 && std::from_chars(next.begin(), next.end(), c, 16).ptr == next.end()) {
            i += 2;
        } else if (c == '~' && (next.starts_with('0') || next.starts_with('1'))) {
            c = fragment[++i] == '0' ? '~' : '/';
        } else if (c == '/') {
            steps.emplace_back();
            continue;
        }
        steps.back().push_back(static_cast<char>(c));
    }
    return steps;
}

}  // namespace quern::grammar
