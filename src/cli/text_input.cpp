#include "cli/text_input.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/byte_order_mark.h"
#include "base/files.h"
#include "cli/terminal.h"
#include "tokenizer/unicode.h"

namespace quern::cli {

namespace {

std::string plain_text(std::string_view bytes, std::string_view name) {
    std::string_view rest = without_byte_order_mark(bytes, name);
    std::string text;
    text.reserve(rest.size());
    bool has_warned = false;
    for (size_t number = 1; !rest.empty(); ++number) {
        const auto end = std::ranges::find_if(rest, [](char c) { return c == '\r' || c == '\n'; });
        const std::string_view line(rest.begin(), end);
        if (!has_warned && !tokenizer::is_valid_utf8(line)) {
            note(fmt::format("quern: line {} of {} is not UTF-8, and may be misread; save it as UTF-8", number, name));
            has_warned = true;
        }
        text += line;
        rest.remove_prefix(line.size());
        if (rest.empty()) break;
        text += '\n';
        rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
    }
    return text;
}

}  // namespace

std::string read_piped_text() { return plain_text(read_input(), "the input"); }

std::string read_text_file(const std::string& path) { return plain_text(read_file(path), path); }

}  // namespace quern::cli
