// Values behave as Python's do. All but namespaces are immutable, so they are shared freely and cannot form cycles;
// namespaces belong to the rendering, and values only point at them.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <variant>

#include "jinja/budget.h"
#include "jinja/text.h"

namespace quern::jinja {

class Arguments;
class Dict;
class List;
struct Object;

/// Wide enough for every integer in JSON, signed or not. Overflow is an error.
using Integer = __int128_t;

struct Undefined {
    std::string_view name;  ///< For errors, if known. Points into the syntax tree or at a literal.
    bool mutator = false;   ///< A method such as `append`, which the sandbox hides.
};

struct None {};

struct Namespace {
    Dict* attributes;
};

class Value {
public:
    /// In the order of the variant below.
    enum class Kind { Undefined, None, Bool, Integer, Float, Text, List, Dict, Namespace, Object };

    Value(Undefined undefined = {}) : held_(undefined) {}
    Value(None none) : held_(none) {}
    Value(bool flag) : held_(flag) {}
    Value(Integer number) : held_(number) {}
    Value(int number) : Value(Integer{number}) {}
    Value(size_t number) : Value(Integer{number}) {}
    Value(double number) : held_(number) {}
    Value(Namespace space) : held_(space) {}
    Value(Text text);
    Value(List list);
    Value(Dict dict);
    Value(Budget& budget, Object object);
    Value(const void*) = delete;  // a pointer would become a bool

    Value(const Value& other);
    Value(Value&& other) noexcept;
    Value& operator=(Value other) noexcept;
    ~Value();

    Kind kind() const { return static_cast<Kind>(held_.index()); }
    bool is(Kind wanted) const { return kind() == wanted; }
    /// Booleans count, as in Python.
    bool is_integral() const { return is(Kind::Bool) || is(Kind::Integer); }
    bool is_number() const { return is_integral() || is(Kind::Float); }
    bool truthy() const;
    /// Python's name for the type.
    std::string_view type_name() const;
    /// How many containers deep it goes. Bounding this bounds every recursion over values, destructors included.
    int depth() const;
    /// Python's `is`.
    bool same_as(const Value& other) const;

    // Each of these fails on a value of another kind.
    Integer integer() const;
    double real() const;
    const Text& text() const;
    const List& list() const;
    const Dict& dict() const;
    Dict& attributes() const;
    const Object& object() const;

    /// An integer clamped far outside any size, so that sums of a few cannot overflow.
    int64_t index() const;

    void require_defined() const;
    [[noreturn]] void fail_expected(std::string_view expected) const;

private:
    std::variant<Undefined, None, bool, Integer, double, std::shared_ptr<const Text>, std::shared_ptr<const List>,
                 std::shared_ptr<const Dict>, Namespace, std::shared_ptr<const Object>>
        held_;
};

/// Any of Python's ordered collections. They differ in how they print and in what they refuse.
class List {
public:
    enum class Type { List, Tuple, Range, Keys, Values, Items, Generator };

    explicit List(Budget& budget, Type type = Type::List, std::initializer_list<Value> items = {});
    List(List&&) noexcept = default;
    ~List();

    Budget& budget() const { return *items_.get_allocator().budget; }
    Type type() const { return type_; }
    bool is_list_or_tuple() const { return type_ == Type::List || type_ == Type::Tuple; }
    bool is_indexable() const { return is_list_or_tuple() || type_ == Type::Range; }
    int depth() const { return depth_; }
    size_t size() const { return items_.size(); }
    bool empty() const { return items_.empty(); }
    const Value& operator[](size_t index) const { return items_[index]; }
    const Value* begin() const { return items_.data(); }
    const Value* end() const { return items_.data() + items_.size(); }

    void add(Value item);
    void add_all(const List& other);
    /// Up to `count` items that a generator has not yet yielded: it yields each only once.
    List draw(size_t count) const;

private:
    MeteredVector<Value> items_;
    Type type_;
    int depth_ = 1;
    mutable size_t drawn_ = 0;
};

/// Keeps the order of insertion.
class Dict {
public:
    struct Entry {
        Value key;
        Value value;
    };

    explicit Dict(Budget& budget);
    Dict(Dict&&) noexcept = default;
    ~Dict();

    Budget& budget() const { return *entries_.get_allocator().budget; }
    int depth() const { return depth_; }
    size_t size() const { return entries_.size(); }
    bool empty() const { return entries_.empty(); }
    const Entry* begin() const { return entries_.data(); }
    const Entry* end() const { return entries_.data() + entries_.size(); }

    const Value* find_name(std::string_view key) const;
    /// Fails on a key that Python cannot hash.
    const Value* find(const Value& key) const;
    void set(Value key, Value value);

    /// `type` is Keys, Values or Items.
    List view(List::Type type) const;

private:
    size_t position_of_name(std::string_view key) const;
    size_t position_of(const Value& key) const;

    MeteredVector<Entry> entries_;
    MeteredNameMap<size_t> text_positions_;  // other keys are rare, and searched for one by one
    int depth_ = 1;
};

/// A function, method, macro or loop. Either function may be empty.
struct Object {
    std::string_view type_name;
    std::function<Value(Arguments&)> call;
    std::function<Value(std::string_view name)> attribute = {};
    int depth = 1;  ///< One more than that of any value the functions hold.
};

bool is_hashable(Budget& budget, const Value& value);
/// Python's `==`.
bool equal(Budget& budget, const Value& left, const Value& right);

}  // namespace quern::jinja
