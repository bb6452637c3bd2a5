#include "base/json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/byte_order_mark.h"
#include "base/error.h"
#include "base/files.h"

namespace quern {

namespace {

// Copying, comparing and printing a value all recurse, so depth is bounded before a value exists.
void check_shape(std::string_view text, std::string_view name, JsonLimits limits) {
    std::vector<size_t> keys{0};  // of each list or object that is open
    size_t values = 1;
    bool in_string = false;
    for (size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        if (in_string) {
            if (c == '\\') ++i;
            in_string = c != '"';
        } else if (c == '"') {
            in_string = true;
        } else if (c == ']' || c == '}') {
            if (keys.size() > 1) keys.pop_back();
        } else if (c == ':' && ++keys.back() > limits.keys) {
            fail("{} has an object of more than {} keys; use fewer", name, limits.keys);
        } else if (c == '[' || c == '{' || c == ',') {
            if (c != ',') keys.push_back(0);
            if (keys.size() > 1 + kMaxJsonDepth)
                fail("{} nests deeper than {} levels; flatten it", name, kMaxJsonDepth);
            if (++values > limits.values) fail("{} has more than {} values; use fewer", name, limits.values);
        }
    }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view name, JsonLimits limits) {
    text = without_byte_order_mark(text, name);
    check_shape(text, name, limits);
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
