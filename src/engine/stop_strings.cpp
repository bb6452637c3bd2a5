#include "engine/stop_strings.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quern {

StopStrings::StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {
    for (const std::string& stop : stops_) {
        if (stop.empty()) fail("a stop string is empty; give it some text");
        if ((stop.front() & 0xC0) == 0x80) fail("a stop string starts inside a character; write it in UTF-8");
    }
}

std::string StopStrings::push(std::string_view text) {
    if (stopped()) return {};
    held_ += text;
    size_t match = std::string::npos;
    for (const std::string& stop : stops_) {
        if (const size_t at = held_.find(stop); at < match) {
            match = at;
            found_ = stop;
        }
    }
    if (stopped()) {
        held_.resize(match);
        return finish();
    }

    size_t safe = 0;
    const auto may_start = [&](const std::string& stop) {
        return stop.starts_with(std::string_view(held_).substr(safe));
    };
    while (safe < held_.size() && std::ranges::none_of(stops_, may_start)) ++safe;
    std::string shown = held_.substr(0, safe);
    held_.erase(0, safe);
    return shown;
}

std::string StopStrings::finish() { return std::exchange(held_, {}); }

}  // namespace quern
