#include "jinja/arguments.h"

#include <algorithm>

#include "base/error.h"

namespace quern::jinja {

int word_position(std::string_view words, std::string_view word) {
    for (int position = 0; !words.empty(); ++position) {
        const size_t end = std::min(words.find(' '), words.size());
        if (words.substr(0, end) == word) return position;
        words.remove_prefix(std::min(end + 1, words.size()));
    }
    return -1;
}

void Arguments::bind(std::string_view callee, std::string_view parameters) {
    callee_ = callee;
    parameters_ = parameters;
    if (parameters == "*") return;
    const size_t most = parameters.empty() ? 0 : std::ranges::count(parameters, ' ') + 1;
    if (positional.size() > most) fail("{} takes at most {} arguments", quote(callee), most);
    for (const Dict::Entry& keyword : keywords) {
        const std::string_view name = keyword.key.text().view();
        const int position = word_position(parameters, name);
        if (position < 0) fail("{} has no argument {}", quote(callee), quote(name));
        if (position < std::ssize(positional)) fail("{} is given {} twice", quote(callee), quote(name));
    }
}

const Value* Arguments::find(std::string_view name) const {
    const int position = word_position(parameters_, name);
    if (position >= 0 && position < std::ssize(positional)) return &positional[position];
    return keywords.find_name(name);
}

const Value* Arguments::find_given(std::string_view name) const {
    const Value* value = find(name);
    return value == nullptr || value->is(Value::Kind::None) ? nullptr : value;
}

const Value& Arguments::get(std::string_view name) const {
    const Value* value = find(name);
    if (value == nullptr) fail("{} needs the argument {}", quote(callee_), quote(name));
    return *value;
}

bool Arguments::flag(std::string_view name) const {
    const Value* value = find(name);
    return value != nullptr && value->truthy();
}

int64_t Arguments::index(std::string_view name, int64_t fallback) const {
    const Value* value = find_given(name);
    return value == nullptr ? fallback : value->index();
}

const Text* Arguments::optional_text(std::string_view name) const {
    const Value* value = find_given(name);
    return value == nullptr ? nullptr : &value->text();
}

Arguments Arguments::after(size_t count) const {
    Arguments rest(budget);
    for (size_t i = count; i < positional.size(); ++i) rest.positional.add(positional[i]);
    for (const auto& [name, value] : keywords) rest.keywords.set(name, value);
    return rest;
}

}  // namespace quern::jinja
