#include "server/json_text.h"

#include <nlohmann/json.hpp>

namespace quern::server {

namespace {

/// JSON has no binary values, so those are free to stand for text that is already written.
void write(const Json& value, std::string& text) {
    if (value.is_binary()) {
        text.append(value.get_binary().begin(), value.get_binary().end());
    } else if (value.is_structured()) {
        text += value.is_object() ? '{' : '[';
        for (auto item = value.begin(); item != value.end(); ++item) {
            if (item != value.begin()) text += ',';
            if (value.is_object()) text.append(serialize(item.key())).append(":");
            write(*item, text);
        }
        text += value.is_object() ? '}' : ']';
    } else {
        text += value.dump(-1, ' ', false, Json::error_handler_t::replace);
    }
}

}  // namespace

std::string serialize(const Json& value) {
    std::string text;
    write(value, text);
    return text;
}

void WrittenList::add(const Json& item) {
    const std::string text = serialize(item);
    text_.push_back(text_.empty() ? '[' : ',');
    text_.insert(text_.end(), text.begin(), text.end());
}

Json WrittenList::finish() {
    if (text_.empty()) return Json::array();
    text_.push_back(']');
    return Json::binary(std::move(text_));
}

}  // namespace quern::server
