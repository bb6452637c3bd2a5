#include "server/field.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "server/http_error.h"

namespace quern::server {

namespace {

std::string describe(const Json* value) {
    if (value == nullptr) return "missing";
    if (value->is_string()) return quote(value->get_ref<const std::string&>());
    if (value->is_array()) return fmt::format("a list of {}", value->size());
    return value->is_object() ? "an object" : value->dump();
}

}  // namespace

void Field::refuse(std::string_view complaint) const {
    throw HttpError(400, fmt::format("{} {}", path_.empty() ? "the body" : path_, complaint), path_);
}

void Field::refuse_as_not(std::string_view expected) const {
    refuse(fmt::format("is {}; it must be {}", describe(value_), expected));
}

void Field::refuse_unless(std::initializer_list<Json> neutral) const {
    if (!is_empty() && std::ranges::find(neutral, *value_) == neutral.end())
        refuse(fmt::format("is {}, which quern does not support; leave it out", describe(value_)));
}

bool Field::is_empty() const { return value_ == nullptr || value_->empty() || (is_text() && text().empty()); }

Field Field::operator[](const std::string& name) const {
    if (value_ != nullptr && !is_object()) refuse_as_not("an object");
    return {value_ != nullptr && value_->contains(name) ? &value_->at(name) : nullptr,
            path_.empty() ? name : path_ + "." + name};
}

Field Field::first_of(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
        if (Field member = (*this)[name]) return member;
    }
    return (*this)[*names.begin()];
}

const Json& Field::json() const {
    if (value_ == nullptr) refuse_as_not("given");
    return *value_;
}

const std::string& Field::text() const {
    if (!is_text()) refuse_as_not("a string");
    return value_->get_ref<const std::string&>();
}

const std::string& Field::choice(std::initializer_list<std::string_view> choices) const {
    if (!is_text() || std::ranges::find(choices, text()) == choices.end())
        refuse_as_not(fmt::format("{}'{}'", choices.size() > 1 ? "one of " : "", fmt::join(choices, "', '")));
    return text();
}

bool Field::flag() const {
    if (!is_flag()) refuse_as_not("true or false");
    return value_->get<bool>();
}

int Field::whole(int lowest, int highest) const {
    const double value = value_ != nullptr && value_->is_number() ? value_->get<double>() : NAN;
    if (!(value >= lowest && value <= highest && value == std::floor(value)))
        refuse_as_not(fmt::format("a whole number from {} to {}", lowest, highest));
    return static_cast<int>(value);
}

uint64_t Field::bits() const {
    if (value_ == nullptr || !value_->is_number_integer()) refuse_as_not("a whole number of up to 64 bits");
    return value_->get<uint64_t>();
}

float Field::number(float lowest, float highest) const {
    const double value = value_ != nullptr && value_->is_number() ? value_->get<double>() : NAN;
    const float rounded = std::abs(value) < 1e30 ? static_cast<float>(value) : NAN;
    if (!(rounded >= lowest && rounded <= highest))
        refuse_as_not(fmt::format("a number from {} to {}", lowest, highest));
    return rounded;
}

std::vector<Field> Field::items(size_t fewest, size_t most) const {
    if (!is_list()) refuse_as_not("a list");
    if (value_->size() < fewest) refuse_as_not(fmt::format("a list of at least {}", fewest));
    if (value_->size() > most) refuse_as_not(fmt::format("a list of at most {}", most));
    std::vector<Field> items;
    items.reserve(value_->size());
    for (const Json& item : *value_) items.push_back({&item, fmt::format("{}[{}]", path_, items.size())});
    return items;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
    if (!is_object()) refuse_as_not("an object");
    std::vector<std::pair<std::string, Field>> members;
    for (const auto& [name, value] : value_->get_ref<const Json::object_t&>())
        members.emplace_back(name, Field(&value, fmt::format("{}[{}]", path_, quote(name))));
    return members;
}

}  // namespace quern::server
