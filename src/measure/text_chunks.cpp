#include "measure/text_chunks.h"

#include <algorithm>

#include "base/error.h"

namespace quern {

TextChunks::TextChunks(const Tokenizer& tokenizer, std::string text, const std::string& name, int size,
                       std::optional<int> most)
    : size_(size) {
    QUERN_ASSERT(size > 0);
    if (text.ends_with('\n')) text.pop_back();
    MarkedText plain{std::move(text), {}};  // in which a control token's spelling is only text
    if (!plain.text.empty()) plain.from_input.push_back({0, plain.text.size()});
    tokens_ = tokenizer.with_specials(tokenizer.encode(plain));
    if (std::ssize(tokens_) < size) {
        fail("{} has {} tokens, and one chunk takes {}; use a longer text or a smaller -c", name, tokens_.size(), size);
    }
    tokens_.resize(static_cast<size_t>(std::min(count(), most.value_or(count()))) * size);

    constexpr Token kAnyText = -1;
    const Token first = tokenizer.with_specials({kAnyText}).front();
    if (first == kAnyText) return;
    for (size_t start = 0; start < tokens_.size(); start += size) tokens_[start] = first;
}

}  // namespace quern
