#include "jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace quern::jinja {

using Kind = Value::Kind;

Value::Value(Text text) : held_(make_metered<Text>(text.budget(), std::move(text))) {}
Value::Value(List list) : held_(make_metered<List>(list.budget(), std::move(list))) {}
Value::Value(Dict dict) : held_(make_metered<Dict>(dict.budget(), std::move(dict))) {}

Value::Value(Budget& budget, Object object) : held_(make_metered<Object>(budget, std::move(object))) {
    budget.check_nesting(depth());
}

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value::~Value() = default;

// By value, so that `value = value.list()[0]` copies the item before its list goes.
Value& Value::operator=(Value other) noexcept {
    held_ = std::move(other.held_);
    return *this;
}

bool Value::truthy() const {
    switch (kind()) {
        case Kind::Undefined:
        case Kind::None: return false;
        case Kind::Bool:
        case Kind::Integer: return integer() != 0;
        case Kind::Float: return real() != 0;
        case Kind::Text: return !text().empty();
        case Kind::List: return !list().empty() || list().type() == List::Type::Generator;
        case Kind::Dict: return !dict().empty();
        default: return true;
    }
}

std::string_view Value::type_name() const {
    static constexpr std::array kKinds{"undefined", "none", "bool", "int", "float", "str", "list", "dict", "namespace"};
    static constexpr std::array kLists{"list", "tuple", "range", "dict_keys", "dict_values", "dict_items", "generator"};
    if (is(Kind::Object)) return object().type_name;
    return is(Kind::List) ? kLists.at(static_cast<size_t>(list().type())) : kKinds.at(held_.index());
}

int Value::depth() const {
    switch (kind()) {
        case Kind::List: return list().depth();
        case Kind::Dict: return dict().depth();
        case Kind::Object: return object().depth;
        default: return 0;
    }
}

bool Value::same_as(const Value& other) const {
    if (kind() != other.kind()) return false;
    switch (kind()) {
        case Kind::Undefined: return false;
        case Kind::None: return true;
        case Kind::Bool:
        case Kind::Integer: return integer() == other.integer();
        case Kind::Float: return real() == other.real();
        case Kind::Text: return &text() == &other.text();
        case Kind::List: return &list() == &other.list();
        case Kind::Dict: return &dict() == &other.dict();
        case Kind::Namespace: return &attributes() == &other.attributes();
        default: return &object() == &other.object();
    }
}

Integer Value::integer() const {
    if (!is_integral()) fail_expected("an integer");
    return is(Kind::Bool) ? static_cast<Integer>(std::get<bool>(held_)) : std::get<Integer>(held_);
}

int64_t Value::index() const {
    constexpr Integer kFar = Integer{1} << 60;
    return static_cast<int64_t>(std::clamp(integer(), -kFar, kFar));
}

double Value::real() const {
    if (!is_number()) fail_expected("a number");
    return is(Kind::Float) ? std::get<double>(held_) : static_cast<double>(integer());
}

const Text& Value::text() const {
    if (!is(Kind::Text)) fail_expected("a string");
    return *std::get<std::shared_ptr<const Text>>(held_);
}

const List& Value::list() const {
    if (!is(Kind::List)) fail_expected("a list");
    return *std::get<std::shared_ptr<const List>>(held_);
}

const Dict& Value::dict() const {
    if (!is(Kind::Dict)) fail_expected("a dict");
    return *std::get<std::shared_ptr<const Dict>>(held_);
}

Dict& Value::attributes() const {
    if (!is(Kind::Namespace)) fail_expected("a namespace");
    return *std::get<Namespace>(held_).attributes;
}

const Object& Value::object() const {
    if (!is(Kind::Object)) fail_expected("a function");
    return *std::get<std::shared_ptr<const Object>>(held_);
}

void Value::require_defined() const {
    const auto* undefined = std::get_if<Undefined>(&held_);
    if (undefined == nullptr) return;
    if (undefined->mutator) fail("the method {} changes a value, which templates may not do", quote(undefined->name));
    fail("{} is undefined", undefined->name.empty() ? "a value" : quote(undefined->name));
}

void Value::fail_expected(std::string_view expected) const {
    require_defined();
    fail("expected {} but found {}", expected, type_name());
}

List::List(Budget& budget, Type type, std::initializer_list<Value> items) : items_(budget), type_(type) {
    for (const Value& item : items) add(item);
}

List::~List() = default;

void List::add(Value item) {
    depth_ = std::max(depth_, item.depth() + 1);
    budget().step();
    budget().check_nesting(depth_);
    budget().check_items(size() + 1);
    items_.push_back(std::move(item));
}

void List::add_all(const List& other) {
    for (const Value& item : other) add(item);
}

List List::draw(size_t count) const {
    List drawn(budget());
    while (drawn.size() < count && drawn_ < size()) drawn.add(items_[drawn_++]);
    return drawn;
}

Dict::Dict(Budget& budget) : entries_(budget), text_positions_(budget) {}
Dict::~Dict() = default;

size_t Dict::position_of_name(std::string_view key) const {
    budget().scan(key.size() * std::bit_width(size()));
    const auto found = text_positions_.find(key);
    return found == text_positions_.end() ? size() : found->second;
}

size_t Dict::position_of(const Value& key) const {
    if (key.is(Kind::Text)) return position_of_name(key.text().view());
    if (!is_hashable(budget(), key)) fail("a {} cannot be a key", key.type_name());
    return std::find_if(begin(), end(), [&](const Entry& entry) { return equal(budget(), entry.key, key); }) - begin();
}

const Value* Dict::find_name(std::string_view key) const {
    const size_t position = position_of_name(key);
    return position < size() ? &entries_[position].value : nullptr;
}

const Value* Dict::find(const Value& key) const {
    const size_t position = position_of(key);
    return position < size() ? &entries_[position].value : nullptr;
}

void Dict::set(Value key, Value value) {
    depth_ = std::max({depth_, key.depth() + 1, value.depth() + 1});
    budget().check_nesting(depth_);
    const size_t position = position_of(key);
    if (position < size()) {
        entries_[position].value = std::move(value);
        return;
    }
    budget().check_items(size() + 1);
    if (key.is(Kind::Text)) text_positions_.emplace(key.text().view(), position);
    entries_.push_back({std::move(key), std::move(value)});
}

List Dict::view(List::Type type) const {
    List items(budget(), type);
    for (const auto& [key, value] : entries_) {
        if (type == List::Type::Items) {
            items.add(List(budget(), List::Type::Tuple, {key, value}));
        } else {
            items.add(type == List::Type::Keys ? key : value);
        }
    }
    return items;
}

bool is_hashable(Budget& budget, const Value& value) {
    budget.step();
    if (!value.is(Kind::List)) return !value.is(Kind::Dict);
    const List& list = value.list();
    return list.type() == List::Type::Tuple &&
           std::all_of(list.begin(), list.end(), [&](const Value& item) { return is_hashable(budget, item); });
}

namespace {

bool equal_lists(Budget& budget, const List& left, const List& right) {
    if (&left == &right) return true;
    if (left.type() != right.type() || left.size() != right.size()) return false;
    const auto same = [&](const Value& a, const Value& b) { return equal(budget, a, b); };
    if (left.is_indexable()) return std::equal(left.begin(), left.end(), right.begin(), same);
    const bool is_set = left.type() == List::Type::Keys || left.type() == List::Type::Items;
    return is_set && std::is_permutation(left.begin(), left.end(), right.begin(), same);
}

bool equal_dicts(Budget& budget, const Dict& left, const Dict& right) {
    return left.size() == right.size() && std::all_of(left.begin(), left.end(), [&](const Dict::Entry& entry) {
               const Value* other = right.find(entry.key);
               return other != nullptr && equal(budget, entry.value, *other);
           });
}

}  // namespace

bool equal(Budget& budget, const Value& left, const Value& right) {
    budget.step();
    if (left.is_integral() && right.is_integral()) return left.integer() == right.integer();
    if (left.is_number() && right.is_number()) return left.real() == right.real();
    if (left.kind() != right.kind()) return false;
    switch (left.kind()) {
        case Kind::Undefined: return true;
        case Kind::Text:
            budget.scan(std::min(left.text().size(), right.text().size()));
            return left.text().view() == right.text().view();
        case Kind::List: return equal_lists(budget, left.list(), right.list());
        case Kind::Dict: return equal_dicts(budget, left.dict(), right.dict());
        default: return left.same_as(right);
    }
}

}  // namespace quern::jinja
