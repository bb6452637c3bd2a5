#include "base/json.h"

#include <map>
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

// Builds a value as Json::parse does. That searches an object for each key that it adds, which takes the square of
// their count, and the index of a large mixture has over 100,000.
class Builder final : public Json::json_sax_t {
public:
    explicit Builder(std::string_view name) : name_(name), open_(1) {}

    Json take() { return std::move(open_.front().values.front()); }

    bool null() override { return add(nullptr); }
    bool boolean(bool value) override { return add(value); }
    bool number_integer(int64_t value) override { return add(value); }
    bool number_unsigned(uint64_t value) override { return add(value); }
    bool number_float(double value, const std::string& /*spelling*/) override { return add(value); }
    bool string(std::string& value) override { return add(std::move(value)); }
    bool binary(Json::binary_t& /*value*/) override { return false; }  // text has none
    bool start_array(size_t /*size*/) override { return open(); }
    bool start_object(size_t /*size*/) override { return open(); }
    bool end_array() override { return add(close().values); }

    /// A repeated key keeps its first place and its last value.
    bool key(std::string& key) override {
        Open& object = open_.back();
        object.next = object.places.try_emplace(std::move(key), object.values.size()).first->second;
        return true;
    }

    bool end_object() override {
        Open closed = close();
        std::vector<const std::string*> keys(closed.values.size());
        for (const auto& [key, place] : closed.places) keys[place] = &key;
        Json::object_t object;
        object.reserve(keys.size());
        for (size_t i = 0; i < keys.size(); ++i) object.emplace_back(*keys[i], std::move(closed.values[i]));
        return add(std::move(object));
    }

    bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
        // The library writes "[json.exception.KIND] CAUSE; last read: 'RAW BYTES'".
        std::string_view cause = error.what();
        cause.remove_prefix(cause.find("] ") + 2);
        fail("{} is not valid JSON ({}); correct it or fetch it again", name_,
             cause.substr(0, cause.find("; last read")));
    }

private:
    /// A list or an object that has not ended yet.
    struct Open {
        Json::array_t values;
        std::map<std::string, size_t> places;  ///< Of each key's value.
        size_t next = 0;                       ///< The place of the value to come.
    };

    bool open() {
        open_.emplace_back();
        return true;
    }

    Open close() {
        Open closed = std::move(open_.back());
        open_.pop_back();
        return closed;
    }

    bool add(Json value) {
        Open& parent = open_.back();
        if (parent.next == parent.values.size()) parent.values.emplace_back();
        parent.values[parent.next++] = std::move(value);
        return true;
    }

    std::string_view name_;
    std::vector<Open> open_;  ///< The first holds the whole document.
};

}  // namespace

Json parse_json(std::string_view text, std::string_view name, JsonLimits limits) {
    text = without_byte_order_mark(text, name);
    check_shape(text, name, limits);
    Builder builder(name);
    Json::sax_parse(text, &builder);
    return builder.take();
}

Json read_json_object(const std::filesystem::path& path) {
    Json document = parse_json(read_file(path), path.string());
    if (!document.is_object()) fail("{} is not a JSON object; correct it or fetch it again", path.string());
    return document;
}

}  // namespace quern
