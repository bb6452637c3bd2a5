#include "checkpoint/metadata.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <type_traits>

#include "base/error.h"

namespace quern {

namespace {

using Value = Metadata::Value;

template <class T>
constexpr std::string_view kind_name() {
    if constexpr (std::is_same_v<T, bool>) return "true or false";
    if constexpr (std::is_same_v<T, int>) return "a 32-bit integer";
    if constexpr (std::is_same_v<T, int64_t>) return "an integer";
    if constexpr (std::is_floating_point_v<T>) return "a number";
    if constexpr (std::is_same_v<T, std::string>) return "text";
    if constexpr (std::is_same_v<T, std::vector<int64_t>>) return "a list of integers";
    if constexpr (std::is_same_v<T, std::vector<double>>) return "a list of numbers";
    if constexpr (std::is_same_v<T, std::vector<std::string>>) return "a list of texts";
    return "null";
}

template <class To, class From>
std::optional<To> convert(const From& from) {
    constexpr bool kFromNumber = std::is_same_v<From, int64_t> || std::is_same_v<From, double>;
    if constexpr (std::is_same_v<To, From>) {
        return from;
    } else if constexpr (std::is_floating_point_v<To> && kFromNumber) {
        return static_cast<To>(from);
    } else if constexpr ((std::is_same_v<To, int> || std::is_same_v<To, int64_t>)&&kFromNumber) {
        // Some configs write sizes as 4096.0.
        const auto real = static_cast<double>(from);
        const double limit = -static_cast<double>(std::numeric_limits<To>::min());
        if (real == std::trunc(real) && real >= -limit && real < limit) return static_cast<To>(from);
    } else if constexpr (std::is_same_v<To, std::vector<double>> && std::is_same_v<From, std::vector<int64_t>>) {
        return To(from.begin(), from.end());
    } else if constexpr (std::is_same_v<To, std::vector<From>> && kFromNumber) {
        return To{from};
    }
    return std::nullopt;
}

bool is_int64(const Json& json) {
    return json.is_number_integer() &&
           !(json.is_number_unsigned() && json.get<uint64_t>() > uint64_t{std::numeric_limits<int64_t>::max()});
}

std::optional<Value> to_value(const Json& json) {
    if (json.is_null()) return Value{};
    if (json.is_boolean()) return json.get<bool>();
    if (is_int64(json)) return json.get<int64_t>();
    if (json.is_number()) return json.get<double>();
    if (json.is_string()) return json.get<std::string>();
    if (std::ranges::all_of(json, is_int64)) return json.get<std::vector<int64_t>>();
    if (std::ranges::all_of(json, &Json::is_number)) return json.get<std::vector<double>>();
    if (std::ranges::all_of(json, &Json::is_string)) return json.get<std::vector<std::string>>();
    if (std::ranges::all_of(json, &Json::is_boolean)) {
        const auto flags = json.get<std::vector<bool>>();
        return std::vector<int64_t>(flags.begin(), flags.end());
    }
    return std::nullopt;
}

void flatten(const Json& object, const std::string& prefix, Metadata& metadata) {
    for (const auto& [key, json] : object.items()) {
        if (json.is_object()) {
            flatten(json, prefix + key + ".", metadata);
        } else if (std::optional<Value> value = to_value(json)) {
            metadata.set(prefix + key, *std::move(value));
        }
    }
}

template <class T>
[[noreturn]] void fail_kind(const std::string& origin, std::string_view key, const Value& found) {
    fail("{}: {} should be {} but is {}; correct the file or fetch it again", origin, key, kind_name<T>(),
         describe(found));
}

}  // namespace

std::string describe(const Metadata::Value& value) {
    return std::visit(
        []<class T>(const T& held) -> std::string {
            if constexpr (std::is_arithmetic_v<T>) return fmt::format("{}", held);
            if constexpr (std::is_same_v<T, std::string>) return quote(held);
            return std::string(kind_name<T>());
        },
        value);
}

Metadata Metadata::from_json(const Json& object, std::string origin) {
    Metadata metadata(std::move(origin));
    flatten(object, "", metadata);
    return metadata;
}

Metadata Metadata::from_json_text(std::string_view text, const std::string& origin) {
    return from_json(parse_json(text, origin), origin);
}

Metadata Metadata::from_json_file(const std::filesystem::path& path) {
    return from_json(read_json_object(path), path.string());
}

void Metadata::set(std::string key, Value value, std::optional<GgufKind> kind) {
    kinds_.erase(key);
    if (kind) kinds_.emplace(key, *kind);
    entries_.insert_or_assign(std::move(key), std::move(value));
}

Metadata Metadata::section(std::string_view prefix) const {
    Metadata found(origin_);
    for (const auto& [key, value] : entries_) {
        if (key.starts_with(prefix)) found.set(key.substr(prefix.size()), value);
    }
    return found;
}

std::optional<GgufKind> Metadata::stored_kind(std::string_view key) const {
    const auto found = kinds_.find(key);
    return found != kinds_.end() ? std::optional(found->second) : std::nullopt;
}

bool Metadata::has(std::string_view key) const {
    const auto entry = entries_.find(key);
    return entry != entries_.end() && !std::holds_alternative<std::monostate>(entry->second);
}

template <class T>
std::optional<T> Metadata::find(std::string_view key) const {
    if (!has(key)) return std::nullopt;
    const Value& value = entries_.find(key)->second;
    std::optional<T> converted = std::visit([](const auto& held) { return convert<T>(held); }, value);
    if (!converted) fail_kind<T>(origin_, key, value);
    return converted;
}

template std::optional<bool> Metadata::find(std::string_view) const;
template std::optional<int> Metadata::find(std::string_view) const;
template std::optional<int64_t> Metadata::find(std::string_view) const;
template std::optional<float> Metadata::find(std::string_view) const;
template std::optional<double> Metadata::find(std::string_view) const;
template std::optional<std::string> Metadata::find(std::string_view) const;
template std::optional<std::vector<int64_t>> Metadata::find(std::string_view) const;
template std::optional<std::vector<double>> Metadata::find(std::string_view) const;

const std::vector<std::string>& Metadata::strings(std::string_view key) const {
    if (!has(key)) fail_missing(key);
    const Value& value = entries_.find(key)->second;
    const auto* list = std::get_if<std::vector<std::string>>(&value);
    if (list == nullptr) fail_kind<std::vector<std::string>>(origin_, key, value);
    return *list;
}

void Metadata::fail_missing(std::string_view key) const {
    fail("{} lacks the key {}; correct the file or fetch it again", origin_, key);
}

}  // namespace quern
