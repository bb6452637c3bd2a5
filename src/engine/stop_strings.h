#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quern {

/// Cuts streamed text before the first stop string, holding back whatever may yet turn out to start one.
class StopStrings {
public:
    explicit StopStrings(std::vector<std::string> stops);

    /// The text that is now safe to show. Valid UTF-8 is cut only between characters.
    std::string push(std::string_view text);
    /// What was held back, at the end of the stream.
    std::string finish();

    bool stopped() const { return !found_.empty(); }
    /// The one that the text was cut at.
    const std::string& found() const { return found_; }

private:
    std::vector<std::string> stops_;
    std::string held_;
    std::string found_;
};

}  // namespace quern
