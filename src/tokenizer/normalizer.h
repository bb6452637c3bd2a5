#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/marked_text.h"
#include "tokenizer/character_map.h"
#include "tokenizer/pattern.h"

namespace quern::tokenizer {

enum class UnicodeForm { Nfc, Nfd, Nfkc, Nfkd };

/// Rewrites text before it is split. Each method but `apply` appends a step.
class Normalizer {
public:
    void unicode_form(UnicodeForm form);
    void lowercase();
    void strip(bool left, bool right);
    /// Leaves empty text empty.
    void prepend(std::string prefix);
    void replace(Pattern pattern, std::string replacement);
    /// Puts a space on each side of every match.
    void set_apart(Pattern pattern);
    void map_characters(CharacterMap map);

    /// Whatever is made from marked bytes is marked. Invalid bytes pass through.
    MarkedText apply(MarkedText text) const;

private:
    class Editor;

    std::vector<std::function<void(std::string_view text, Editor& editor)>> steps_;
};

}  // namespace quern::tokenizer
