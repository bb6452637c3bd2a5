#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"

namespace quern::server {

/// Compact JSON. Bytes that are not UTF-8 become U+FFFD, since single tokens can be parts of characters.
std::string serialize(const Json& value);

/// A long list, kept as text, which takes a fifth of the memory that a tree of values would.
class WrittenList {
public:
    void add(const Json& item);
    /// A value that can be copied and put in others, but that only `serialize` can read.
    Json finish();

private:
    std::vector<uint8_t> text_;
};

}  // namespace quern::server
