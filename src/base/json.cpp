#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/byte_order_mark.h"
#include "base/error.h"
#include "base/files.h"

namespace quern {

namespace {

// Copying, comparing and printing a value all recurse, so depth is bounded before a value exists.
void check_depth(std::string_view text, std::string_view name) {
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        if (in_string) {
            if (c == '\\') ++i;
            in_string = c != '"';
        } else if (c == '"') {
            in_string = true;
        } else if (c == ']' || c == '}') {
            --depth;
        } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
            fail("{} nests deeper than {} levels; flatten it", name, kMaxJsonDepth);
        }
    }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view name) {
    text = without_byte_order_mark(text, name);
    check_depth(text, name);
    try {
        return Json::parse(text);
    } catch (const Json::exception& error) {
        // The library writes "[json.exception.KIND] CAUSE; last read: 'RAW BYTES'".
        std::string_view cause = error.what();
        cause.remove_prefix(cause.find("] ") + 2);
        fail("{} is not valid JSON ({}); correct it or fetch it again", name,
             cause.substr(0, cause.find("; last read")));
    }
}

Json read_json_object(const std::filesystem::path& path) {
    Json document = parse_json(read_file(path), path.string());
    if (!document.is_object()) fail("{} is not a JSON object; correct it or fetch it again", path.string());
    return document;
}

}  // namespace quern
