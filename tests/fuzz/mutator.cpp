#include "fuzz/mutator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

namespace quern::fuzz {

namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz_ABCDEFGHIJKLMNOPQRSTUVWXYZ";
constexpr auto kWords = std::to_array<uint64_t>(
    {0, 1, 2, 3, 64, 255, 1 << 16, 1 << 24, INT32_MAX, 1U << 31, UINT32_MAX, 0x7FC00000, INT64_MAX, UINT64_MAX});
constexpr auto kNumbers = std::to_array<std::string_view>({"0",
                                                           "1",
                                                           "2",
                                                           "3",
                                                           "-1",
                                                           "7",
                                                           "64",
                                                           "0.5",
                                                           "65536",
                                                           "16777216",
                                                           "2147483647",
                                                           "2147483648",
                                                           "-2147483648",
                                                           "4294967296",
                                                           "9223372036854775807",
                                                           "-9223372036854775808",
                                                           "18446744073709551615",
                                                           "1e38",
                                                           "1e308",
                                                           "1e-320"});
constexpr auto kValues = std::to_array<std::string_view>(
    {"null", "true", "false", "[]", "{}", "[[]]", "[null]", "[{}]", "[0]", R"("")", R"([""])", R"("\u0000\n\u00e9")"});

/// The first run of `bytes` that starts after `at`.
std::string_view run_of(std::string_view bytes, std::string_view text, size_t at) {
    const size_t gap = at == 0 ? 0 : text.find_first_not_of(bytes, at);
    text.remove_prefix(std::min(text.find_first_of(bytes, gap), text.size()));
    return text.substr(0, text.find_first_not_of(bytes));
}

/// The end of the JSON value or member that starts at `at`, roughly.
size_t end_of_value(std::string_view text, size_t at) {
    int depth = 0;
    for (bool is_quoted = false; at < text.size(); ++at) {
        const char byte = text[at];
        if (byte == '"') is_quoted = !is_quoted;
        if (is_quoted) {
            at += byte == '\\' ? 1 : 0;
        } else if (byte == '[' || byte == '{') {
            ++depth;
        } else if (byte == ']' || byte == '}' || byte == ',') {
            if (depth == 0) break;
            depth -= byte == ',' ? 0 : 1;
        }
    }
    return std::min(at, text.size());
}

class Mutator {
public:
    Mutator(std::string& input, std::string_view donor, std::mt19937& random)
        : input_(input), donor_(donor), random_(random), at_(place_in(input)) {}

    void change_bytes() {
        const size_t length = 1 + below(below(4) == 0 ? 64 : 4);
        switch (below(6)) {
            case 0: input_.replace(at_, 1, 1, static_cast<char>(random_())); break;
            case 1: input_.erase(at_, length); break;
            case 2: input_.insert(at_, input_.substr(at_, length)); break;
            case 3: input_.insert(at_, donor_.substr(place_in(donor_), 4 * length)); break;
            default: overwrite_word();
        }
    }

    void change_text() {
        switch (below(9)) {
            case 0: return replace_value(any_of(kValues));
            case 1: return replace_value(any_of(kNumbers));
            case 2: return replace_value(donated_after(":"));
            case 3: return add_member();
            case 4: return drop_member();
            case 5:
            case 6: return replace_name();
            default: return replace_number();
        }
    }

private:
    size_t below(size_t count) { return random_() % count; }
    template <class T, size_t Size>
    T any_of(const std::array<T, Size>& items) {
        return items[below(Size)];
    }
    /// Settings and counts tend to come first.
    size_t place_in(std::string_view text) {
        return below(std::min<size_t>(text.size(), below(2) == 0 ? 1024 : SIZE_MAX) + 1);
    }
    std::string_view donated_after(std::string_view marks) {
        const size_t mark = donor_.find_first_of(marks, place_in(donor_));
        if (mark == std::string_view::npos) return "0";
        return donor_.substr(mark + 1, end_of_value(donor_, mark + 1) - mark - 1);
    }

    void overwrite_word() {
        const uint64_t word = any_of(kWords);
        const size_t size = size_t{4} << below(2);
        if (at_ + size <= input_.size()) std::memcpy(&input_[at_], &word, size);
    }
    void replace_number() {
        const std::string_view number = run_of(kDigits, input_, at_);
        if (!number.empty()) input_.replace(number.data() - input_.data(), number.size(), any_of(kNumbers));
    }
    void replace_name() {
        const std::string_view name = run_of(kLetters, input_, at_);
        input_.replace(name.data() - input_.data(), name.size(), run_of(kLetters, donor_, place_in(donor_)));
    }
    void replace_value(std::string_view value) {
        const size_t mark = input_.find_first_of(":[", at_);
        if (mark != std::string::npos) input_.replace(mark + 1, end_of_value(input_, mark + 1) - mark - 1, value);
    }
    void add_member() {
        const size_t comma = input_.find(',', at_);
        if (comma != std::string::npos) input_.insert(comma, std::string(",").append(donated_after("{,")));
    }
    void drop_member() {
        const size_t comma = input_.find(',', at_);
        if (comma != std::string::npos) input_.erase(comma, end_of_value(input_, comma + 1) - comma);
    }

    std::string& input_;
    std::string_view donor_;
    std::mt19937& random_;
    size_t at_;
};

}  // namespace

std::string mutate(std::string input, std::span<const std::string> donors, std::mt19937& random) {
    const bool is_text = std::ranges::count(input, '\0') < 16;
    do {
        Mutator mutator(input, donors[random() % donors.size()], random);
        is_text&& random() % 4 != 0 ? mutator.change_text() : mutator.change_bytes();
    } while (random() % 3 == 0);
    return input;
}

}  // namespace quern::fuzz
