#include "jinja/printing.h"

#include <cmath>

#include "base/error.h"
#include "jinja/operators.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

std::string float_repr(double number) {
    if (std::isnan(number)) return "nan";
    std::string digits = fmt::format("{}", number);
    if (digits.find_first_not_of("-0123456789") == std::string::npos) digits += ".0";
    return digits;
}

/// The escapes that Python and JSON share, or nothing.
std::string short_escape(int32_t code, char delimiter) {
    switch (code) {
        case '\n': return "\\n";
        case '\r': return "\\r";
        case '\t': return "\\t";
        case '\\': return "\\\\";
        default: return code == delimiter ? std::string{'\\', delimiter} : std::string();
    }
}

std::string python_escape(int32_t code) {
    if (is_printable(code)) return {};
    if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(int32_t code, bool ascii_only) {
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    if (code >= ' ' && (code <= '~' || !ascii_only)) return {};
    if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
    const int32_t beyond = code - 0x10000;
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (beyond >> 10), 0xDC00 + (beyond & 0x3FF));
}

template <class Escape>
void append_quoted(Text& out, const Text& text, char delimiter, Escape other_escape) {
    out.append({&delimiter, 1});
    size_t copied = 0;
    for (const Character character : text) {
        if (character.code == Character::kInvalid) continue;
        std::string escape = short_escape(character.code, delimiter);
        if (escape.empty()) escape = other_escape(character.code);
        if (escape.empty()) continue;
        out.append(text, copied, character.begin);
        out.append(escape, text.source_at(character.begin));
        copied = character.end;
    }
    out.append(text, copied, text.size());
    out.append({&delimiter, 1});
}

void append_text_repr(Text& out, const Text& text) {
    const bool prefers_double = text.find("'") != Text::kNowhere && text.find("\"") == Text::kNowhere;
    if (text.is_markup()) out.append("Markup(");
    append_quoted(out, text, prefers_double ? '"' : '\'', python_escape);
    if (text.is_markup()) out.append(")");
}

// Python prints these with their address in memory, which no prompt can mean to hold.
[[noreturn]] void fail_unprintable(const Value& value) { fail("cannot print a {}", value.type_name()); }

void append_list_repr(Text& out, const Value& value) {
    const List& list = value.list();
    if (list.type() == List::Type::Generator || list.type() == List::Type::Range) fail_unprintable(value);
    const bool is_tuple = list.type() == List::Type::Tuple;
    if (!list.is_list_or_tuple()) out.append(fmt::format("{}(", value.type_name()));
    out.append(is_tuple ? "(" : "[");
    for (const Value& item : list) {
        if (&item != list.begin()) out.append(", ");
        append_repr(out, item);
    }
    if (is_tuple && list.size() == 1) out.append(",");
    out.append(is_tuple ? ")" : "]");
    if (!list.is_list_or_tuple()) out.append(")");
}

void append_dict_repr(Text& out, const Dict& dict) {
    out.append("{");
    for (const Dict::Entry& entry : dict) {
        if (&entry != dict.begin()) out.append(", ");
        append_repr(out, entry.key);
        out.append(": ");
        append_repr(out, entry.value);
    }
    out.append("}");
}

class JsonWriter {
public:
    JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

    void write(const Value& value) {
        if (value.is(Kind::Text)) {
            append_quoted(out_, value.text(), '"', [&](int32_t code) { return json_escape(code, style_.ascii_only); });
        } else if (value.is(Kind::List) && value.list().is_list_or_tuple()) {
            write_items("[", value.list(), "]", [&](const Value& item) { write(item); });
        } else if (value.is(Kind::Dict)) {
            write_dict(value.dict());
        } else {
            write_scalar(value);
        }
    }

private:
    void write_scalar(const Value& value) {
        if (value.is(Kind::None)) return out_.append("null");
        if (value.is(Kind::Bool)) return out_.append(value.truthy() ? "true" : "false");
        if (!value.is_number()) value.fail_expected("a value that JSON can hold");
        if (std::isnan(value.real())) return out_.append("NaN");
        if (std::isinf(value.real())) return out_.append(value.real() < 0 ? "-Infinity" : "Infinity");
        append_repr(out_, value);
    }

    void write_dict(const Dict& dict) {
        const List keys = dict.view(List::Type::Keys);
        const List entries = dict.view(List::Type::Items);
        const auto write_entry = [&](const Value& entry) {
            write_key(entry.list()[0]);
            out_.append(style_.key_separator);
            write(entry.list()[1]);
        };
        if (style_.sort_keys) return write_items("{", sorted(entries, keys, false), "}", write_entry);
        write_items("{", entries, "}", write_entry);
    }

    void write_key(const Value& key) {
        if (key.is(Kind::Text)) return write(key);
        out_.append("\"");
        write_scalar(key);
        out_.append("\"");
    }

    template <class WriteItem>
    void write_items(std::string_view open, const List& items, std::string_view close, WriteItem write_item) {
        out_.append(open);
        ++level_;
        for (const Value& item : items) {
            if (&item != items.begin()) out_.append(style_.item_separator);
            start_line();
            write_item(item);
        }
        --level_;
        if (!items.empty()) start_line();
        out_.append(close);
    }

    void start_line() {
        if (!style_.indent) return;
        out_.append("\n");
        for (int i = 0; i < level_; ++i) out_.append(*style_.indent);
    }

    Text& out_;
    const JsonStyle& style_;
    int level_ = 0;
};

}  // namespace

void append_printed(Text& out, const Value& value) {
    if (value.is(Kind::Text)) return out.append(value.text());
    if (!value.is(Kind::Undefined)) append_repr(out, value);
}

Value printed(Budget& budget, const Value& value) {
    if (value.is(Kind::Text)) return value;
    Text text(budget);
    append_printed(text, value);
    return text;
}

void append_repr(Text& out, const Value& value) {
    // A namespace can hold itself, so the nesting limit alone would not end this recursion.
    const Budget::Level level(out.budget());
    switch (value.kind()) {
        case Kind::Undefined: return out.append("Undefined");
        case Kind::None: return out.append("None");
        case Kind::Bool: return out.append(value.truthy() ? "True" : "False");
        case Kind::Integer: return out.append(fmt::format("{}", value.integer()));
        case Kind::Float: return out.append(float_repr(value.real()));
        case Kind::Text: return append_text_repr(out, value.text());
        case Kind::List: return append_list_repr(out, value);
        case Kind::Dict: return append_dict_repr(out, value.dict());
        case Kind::Namespace:
            out.append("<Namespace ");
            append_dict_repr(out, value.attributes());
            return out.append(">");
        case Kind::Object: fail_unprintable(value);
    }
}

void append_json(Text& out, const Value& value, const JsonStyle& style) { JsonWriter(out, style).write(value); }

}  // namespace quern::jinja
