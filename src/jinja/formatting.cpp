#include "jinja/formatting.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <optional>

#include "base/error.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

/// Reads a pattern from left to right.
class PatternReader {
public:
    explicit PatternReader(const Text& pattern) : pattern_(pattern) {}

    size_t offset() const { return offset_; }
    std::string_view rest() const { return pattern_.view().substr(offset_); }
    void skip(size_t bytes) { offset_ += bytes; }

    /// Takes the next byte if it is one of `choices`, or returns 0.
    char take(std::string_view choices) {
        pattern_.budget().step();
        if (rest().empty() || choices.find(rest().front()) == std::string_view::npos) return 0;
        return pattern_.view()[offset_++];
    }

    std::optional<int64_t> take_number() {
        std::optional<int64_t> number;
        while (const char digit = take("0123456789")) {
            number = std::min<int64_t>(number.value_or(0) * 10 + (digit - '0'), INT32_MAX);
        }
        return number;
    }

    std::string_view take_until(std::string_view stops) {
        const std::string_view taken = rest().substr(0, rest().find_first_of(stops));
        pattern_.budget().step(taken.size() / 8);
        offset_ += taken.size();
        return taken;
    }

    /// Copies up to the next of `stops`, and takes and returns that byte. Returns 0 at the end.
    char copy_until(std::string_view stops, Text& out) {
        const size_t begin = offset_;
        take_until(stops);
        out.append(pattern_, begin, offset_);
        return take(stops);
    }

    [[noreturn]] void fail_unsupported() const { fail("the format {} is not supported", quote(pattern_.view())); }

private:
    const Text& pattern_;
    size_t offset_ = 0;
};

/// How to write one value, in the terms of `str.format`.
struct Field {
    explicit Field(Budget& budget) : fill(budget, " ") {}

    Text fill;
    char align = 0;  // < > ^, or = for between the sign and the digits
    char sign = 0;
    char grouping = 0;
    char type = 0;
    int64_t width = 0;
    std::optional<int64_t> precision;
};

std::string integer_digits(Integer number, char type) {
    const auto magnitude = number < 0 ? -static_cast<__uint128_t>(number) : static_cast<__uint128_t>(number);
    return fmt::format(fmt::runtime(std::string("{:") + type + "}"), magnitude);
}

std::string real_digits(double magnitude, char type, int64_t precision) {
    constexpr int kMostDigits = 500;
    if (precision > kMostDigits) fail("a precision passes the limit of {} digits", kMostDigits);
    if (type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
    return fmt::format(fmt::runtime(std::string("{:.{}") + type + "}"), magnitude, precision);
}

std::string unsigned_digits(Budget& budget, const Value& number, const Field& field) {
    std::string digits;
    if (field.type == 0 && number.is(Kind::Float)) {
        if (field.precision) fail("a precision without a type letter is not supported");
        digits = printed(budget, std::abs(number.real())).text().view();
    } else if (field.type == 0 || std::string_view("dxXob").find(field.type) != std::string_view::npos) {
        digits = integer_digits(number.integer(), field.type == 0 ? 'd' : field.type);
    } else {
        digits = real_digits(std::abs(number.real()), field.type, field.precision.value_or(6));
    }
    budget.step(digits.size());
    if (field.grouping != 0) {
        size_t end = std::min(digits.find_first_not_of("0123456789"), digits.size());
        for (; end > 3; end -= 3) digits.insert(end - 3, 1, field.grouping);
    }
    return digits;
}

void append_aligned(Text& out, std::string_view sign, const Text& body, const Field& field, char align) {
    const int64_t missing = field.width - static_cast<int64_t>(sign.size() + body.length());
    const int64_t before = align == '<' ? 0 : align == '^' ? missing / 2 : missing;
    if (align == '=') out.append(sign);
    out.append(repeat(field.fill, before));
    if (align != '=') out.append(sign);
    out.append(body);
    out.append(repeat(field.fill, missing - before));
}

void append_field(Text& out, const Value& value, const Field& field) {
    if (value.is(Kind::Text) && (field.type == 0 || field.type == 's')) {
        const Text& text = value.text();
        const size_t end = field.precision ? text.offset_of(*field.precision) : text.size();
        return append_aligned(out, "", text.slice(0, end), field,
                              field.align == 0 || field.align == '=' ? '<' : field.align);
    }
    if (field.type == 's') value.fail_expected("a string");
    std::string sign = field.sign == '+' || field.sign == ' ' ? std::string(1, field.sign) : "";
    if (std::signbit(value.real()) && !std::isnan(value.real())) sign = "-";
    const Text digits(out.budget(), unsigned_digits(out.budget(), value, field));
    append_aligned(out, sign, digits, field, field.align == 0 ? '>' : field.align);
}

Value repr_of(Budget& budget, const Value& value) {
    Text text(budget);
    append_repr(text, value);
    return text;
}

/// Reads what follows a `%` and its optional key.
Field read_percent_field(PatternReader& reader, Budget& budget) {
    Field field(budget);
    field.align = '>';
    bool zeros = false;
    while (const char flag = reader.take("-+ 0")) {
        if (flag == '-') field.align = '<';
        if (flag == '+' || (flag == ' ' && field.sign == 0)) field.sign = flag;
        zeros = zeros || flag == '0';
    }
    field.width = reader.take_number().value_or(0);
    if (reader.take(".") != 0) field.precision = reader.take_number().value_or(0);
    field.type = reader.take("srdixXoeEfFgG");
    if (field.type == 0) reader.fail_unsupported();
    if (field.type == 'i') field.type = 'd';
    if (field.precision && std::string_view("dxXo").find(field.type) != std::string_view::npos)
        reader.fail_unsupported();
    if (zeros && field.align == '>' && field.type != 's' && field.type != 'r') {
        field.align = '=';
        field.fill = Text(budget, "0");
    }
    return field;
}

/// Reads what follows the `:` in braces.
Field read_brace_field(PatternReader& reader, const Text& pattern) {
    constexpr std::string_view kAligns = "<>^=";
    Field field(pattern.budget());
    if (reader.rest().empty()) reader.fail_unsupported();
    const Character first = pattern.at(reader.offset());
    const bool has_fill = first.end < pattern.size() && kAligns.find(pattern.view()[first.end]) != kAligns.npos;
    if (has_fill) {
        field.fill = pattern.slice(first.begin, first.end);
        reader.skip(first.end - first.begin);
    }
    field.align = reader.take(kAligns);
    field.sign = reader.take("+- ");
    if (reader.take("0") != 0) {
        if (!has_fill) field.fill = Text(pattern.budget(), "0");
        if (field.align == 0) field.align = '=';
    }
    field.width = reader.take_number().value_or(0);
    field.grouping = reader.take(",_");
    if (reader.take(".") != 0) field.precision = reader.take_number();
    field.type = reader.take("sdxXobeEfFgG%");
    const bool is_decimal = std::string_view("xXob").find(field.type) == std::string_view::npos;
    if (field.grouping != 0 && (field.align == '=' || !is_decimal)) reader.fail_unsupported();
    return field;
}

const Value& read_brace_argument(PatternReader& reader, const Arguments& arguments, size_t& next_position) {
    const std::optional<int64_t> number = reader.take_number();
    const std::string_view name = reader.take_until("!:}.[");
    if (!name.empty()) {
        const Value* value = number ? nullptr : arguments.keywords.find_name(name);
        if (value == nullptr) fail("the format has no value for {}", quote(name));
        return *value;
    }
    const size_t position = number ? *number : next_position++;
    if (position >= arguments.positional.size()) fail("the format has more fields than values");
    return arguments.positional[position];
}

}  // namespace

Text format_with_percent(const Text& pattern, const Value& values) {
    Budget& budget = pattern.budget();
    const bool is_tuple = values.is(Kind::List) && values.list().type() == List::Type::Tuple;
    const size_t count = is_tuple ? values.list().size() : 1;
    size_t used = 0;
    Text out(budget);
    for (PatternReader reader(pattern); reader.copy_until("%", out) != 0;) {
        if (reader.take("%") != 0) {
            out.append(pattern, reader.offset() - 1, reader.offset());
            continue;
        }
        Value value;
        if (reader.take("(") != 0) {
            const std::string_view key = reader.take_until(")");
            const Value* found = values.dict().find_name(key);
            if (found == nullptr || reader.take(")") == 0) fail("the format has no value for {}", quote(key));
            value = *found;
        } else {
            if (used == count) fail("the format has more fields than values");
            value = is_tuple ? values.list()[used] : values;
            ++used;
        }
        Field field = read_percent_field(reader, budget);
        if (field.type == 'd' && value.is(Kind::Float)) value = to_integer(value.real());
        if (field.type == 's' || field.type == 'r') {
            value = field.type == 's' ? printed(budget, value) : repr_of(budget, value);
            if (pattern.is_markup()) value = escape_html(value.text());
            field.type = 's';
        }
        append_field(out, value, field);
    }
    // Python takes anything that it can index, other than a tuple or a string, for a mapping, which may go unused.
    const bool is_mapping = !is_tuple && (values.is(Kind::Dict) || values.is(Kind::List) || values.is(Kind::Undefined));
    if (used < count && !is_mapping) fail("the format has fewer fields than values");
    out.set_markup(pattern.is_markup());
    return out;
}

Text format_with_braces(const Text& pattern, const Arguments& arguments) {
    Budget& budget = pattern.budget();
    if (pattern.is_markup()) fail("the method 'format' is not supported after the filter 'safe'");
    size_t next_position = 0;
    Text out(budget);
    PatternReader reader(pattern);
    while (const char brace = reader.copy_until("{}", out)) {
        if (reader.take({&brace, 1}) != 0) {
            out.append(pattern, reader.offset() - 1, reader.offset());
            continue;
        }
        if (brace == '}') reader.fail_unsupported();
        Value value = read_brace_argument(reader, arguments, next_position);
        if (reader.take("!") != 0) {
            const char conversion = reader.take("rs");
            if (conversion == 0) reader.fail_unsupported();
            value = conversion == 's' ? printed(budget, value) : repr_of(budget, value);
        }
        if (reader.take(":") != 0 && !reader.rest().starts_with('}')) {
            append_field(out, value, read_brace_field(reader, pattern));
        } else {
            append_printed(out, value);
        }
        if (reader.take("}") == 0) reader.fail_unsupported();
    }
    return out;
}

Text format_time(const Text& pattern, std::chrono::system_clock::time_point time) {
    const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
    std::tm local{};
    ::localtime_r(&seconds, &local);
    Text out(pattern.budget());
    for (PatternReader reader(pattern); reader.copy_until("%", out) != 0;) {
        const size_t begin = reader.offset() - 1;
        reader.take("-_0^#");
        const char letter = reader.take("aAbBcCdDeFfgGhHIjklmMnpPrRsStTuUVwWxXyYzZ%");
        if (letter == 0) reader.fail_unsupported();
        const Source source = pattern.source_at(begin);
        if (letter == 'f') {
            const auto microseconds = time.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000;
            out.append(fmt::format("{:06}", microseconds), source);
        } else if (letter != 'z' && letter != 'Z') {  // Python's `datetime.now()` has no time zone
            const std::string directive(pattern.view().substr(begin, reader.offset() - begin));
            std::array<char, 128> buffer{};
            out.append({buffer.data(), std::strftime(buffer.data(), buffer.size(), directive.c_str(), &local)}, source);
        }
    }
    return out;
}

}  // namespace quern::jinja
