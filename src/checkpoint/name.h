#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace quern {

/// What the two formats call one setting, tensor or group of tensors. "new|old" lists spellings, the preferred first.
struct Name {
    constexpr Name(std::string_view in_gguf, std::string_view in_hf) : gguf(in_gguf), hf(in_hf) {}
    constexpr Name(const char* in_both) : gguf(in_both), hf(in_both) {}

    std::string_view gguf;
    std::string_view hf;

    /// In the order to try them. There is always at least one, which may be empty.
    std::vector<std::string> spellings(Checkpoint::Format format) const {
        std::vector<std::string> found(1);
        for (const char c : format == Checkpoint::Format::Gguf ? gguf : hf) {
            if (c == '|') {
                found.emplace_back();
            } else {
                found.back() += c;
            }
        }
        return found;
    }
    /// The spelling that quern writes.
    std::string_view preferred_gguf() const { return gguf.substr(0, gguf.find('|')); }
};

}  // namespace quern
