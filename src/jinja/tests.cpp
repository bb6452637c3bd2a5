// Jinja's tests: the names that can follow `is`.
#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

template <Kind... Kinds>
Value is_kind(const Value& subject, const Arguments& /*arguments*/) {
    return (subject.is(Kinds) || ...);
}

Value is_defined(const Value& subject, const Arguments& /*arguments*/) { return !subject.is(Kind::Undefined); }

template <bool Wanted>
Value is_exactly(const Value& subject, const Arguments& /*arguments*/) {
    return subject.same_as(Wanted);
}

/// Whatever has a length and can be indexed, which to Jinja includes dicts and undefined values.
Value is_sequence(const Value& subject, const Arguments& arguments) {
    if (subject.is(Kind::List)) return subject.list().is_indexable();
    return is_kind<Kind::Text, Kind::Dict, Kind::Undefined>(subject, arguments);
}

Value is_callable(const Value& subject, const Arguments& /*arguments*/) {
    return subject.is(Kind::Undefined) || (subject.is(Kind::Object) && subject.object().call);
}

Value is_escaped(const Value& subject, const Arguments& /*arguments*/) {
    return subject.is(Kind::Text) && subject.text().is_markup();
}

Value is_same(const Value& subject, const Arguments& arguments) { return subject.same_as(arguments.get("other")); }

Value is_in(const Value& subject, const Arguments& arguments) {
    return compare(arguments.budget, "in", subject, arguments.get("seq"));
}

template <char... Symbol>
Value compares(const Value& subject, const Arguments& arguments) {
    static constexpr char kSymbol[] = {Symbol..., '\0'};
    return compare(arguments.budget, kSymbol, subject, arguments.get("other"));
}

template <int Remainder>
Value has_parity(const Value& subject, const Arguments& arguments) {
    return equal(arguments.budget, calculate(arguments.budget, "%", subject, 2), Remainder);
}

Value is_divisible(const Value& subject, const Arguments& arguments) {
    return equal(arguments.budget, calculate(arguments.budget, "%", subject, arguments.get("num")), 0);
}

template <bool (*InCase)(int32_t)>
Value is_in_case(const Value& subject, const Arguments& arguments) {
    return all_cased_are(printed(arguments.budget, subject).text(), InCase);
}

Value names_filter(const Value& subject, const Arguments& /*arguments*/) {
    return subject.is(Kind::Text) && find_filter(subject.text().view()) != nullptr;
}

Value names_test(const Value& subject, const Arguments& /*arguments*/) {
    return subject.is(Kind::Text) && find_builtin(tests(), subject.text().view()) != nullptr;
}

constexpr Builtin kTests[] = {
    {"defined", "", is_defined},
    {"undefined", "", is_kind<Kind::Undefined>},
    {"none", "", is_kind<Kind::None>},
    {"boolean", "", is_kind<Kind::Bool>},
    {"integer", "", is_kind<Kind::Integer>},
    {"float", "", is_kind<Kind::Float>},
    {"number", "", is_kind<Kind::Bool, Kind::Integer, Kind::Float>},
    {"string", "", is_kind<Kind::Text>},
    {"mapping", "", is_kind<Kind::Dict>},
    {"iterable", "", is_kind<Kind::Text, Kind::List, Kind::Dict, Kind::Undefined>},
    {"sequence", "", is_sequence},
    {"callable", "", is_callable},
    {"escaped", "", is_escaped},
    {"true", "", is_exactly<true>},
    {"false", "", is_exactly<false>},
    {"sameas", "other", is_same},
    {"in", "seq", is_in},
    {"==", "other", compares<'=', '='>},
    {"eq", "other", compares<'=', '='>},
    {"equalto", "other", compares<'=', '='>},
    {"!=", "other", compares<'!', '='>},
    {"ne", "other", compares<'!', '='>},
    {"<", "other", compares<'<'>},
    {"lt", "other", compares<'<'>},
    {"lessthan", "other", compares<'<'>},
    {"<=", "other", compares<'<', '='>},
    {"le", "other", compares<'<', '='>},
    {">", "other", compares<'>'>},
    {"gt", "other", compares<'>'>},
    {"greaterthan", "other", compares<'>'>},
    {">=", "other", compares<'>', '='>},
    {"ge", "other", compares<'>', '='>},
    {"even", "", has_parity<0>},
    {"odd", "", has_parity<1>},
    {"divisibleby", "num", is_divisible},
    {"lower", "", is_in_case<is_lower>},
    {"upper", "", is_in_case<is_upper>},
    {"filter", "", names_filter},
    {"test", "", names_test},
};

}  // namespace

std::span<const Builtin> tests() { return kTests; }

}  // namespace quern::jinja
