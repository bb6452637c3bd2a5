#include "tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>
#include <optional>

#include "base/error.h"
#include "tokenizer/oniguruma.h"
#include "tokenizer/unicode.h"

namespace quern::tokenizer {

namespace {

constexpr size_t kLargestStack = size_t{1} << 30;

template <auto Free>
struct Deleter {
    void operator()(auto* pointer) const { Free(pointer); }
};

template <class T, auto Free>
using Owned = std::unique_ptr<T, Deleter<Free>>;

std::string describe_error(int code) {
    std::array<PCRE2_UCHAR, 160> message{};
    pcre2_get_error_message(code, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
}

}  // namespace

struct Pattern::Code {
    Owned<pcre2_code, pcre2_code_free> compiled;
};

Pattern Pattern::literal(std::string text) {
    QUERN_ASSERT(!text.empty());
    Pattern pattern;
    pattern.text_ = std::move(text);
    return pattern;
}

Pattern Pattern::regex(std::string_view source) {
    constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE;
    const std::string translated = translate_to_pcre2(source);
    int error = 0;
    PCRE2_SIZE error_offset = 0;
    auto code = std::make_shared<Code>();
    code->compiled.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(), kOptions,
                                       &error, &error_offset, nullptr));
    if (!code->compiled) {
        fail("the tokenizer's pattern {} does not compile ({}); correct the file or fetch it again", quote(source),
             describe_error(error));
    }
    // Where the system forbids generated code this fails, and PCRE2 interprets the pattern instead.
    pcre2_jit_compile(code->compiled.get(), PCRE2_JIT_COMPLETE);

    Pattern pattern;
    pattern.text_ = source;
    pattern.code_ = std::move(code);
    return pattern;
}

class Matcher::Search {
public:
    explicit Search(const Pattern& pattern)
        : pattern_(pattern), data_(pcre2_match_data_create(1, nullptr)), context_(pcre2_match_context_create(nullptr)) {
        if (!data_ || !context_) throw std::bad_alloc();
        // An interpreted pattern keeps its frames on the heap instead. This counts in KiB.
        pcre2_set_heap_limit(context_.get(), kLargestStack >> 10);
    }

    void find_all(std::string_view original, std::vector<ByteRange>& matches) {
        const std::string_view text = with_stand_ins(original, copy_);
        // The default limit stops honest matches in long runs. This one still stops a pattern that explodes.
        const size_t step_limit = 10'000'000 + 100 * text.size();
        pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(std::min<size_t>(step_limit, UINT32_MAX)));

        size_t position = 0;
        while (const std::optional<ByteRange> match = find(text, position)) {
            const bool is_empty = match->begin == match->end;
            if (!is_empty || matches.empty() || matches.back().end != match->end) matches.push_back(*match);
            if (match->end == text.size()) break;
            position = match->end + (is_empty ? character_at(text, match->end).size : 0);
        }
    }

private:
    // `text` is valid UTF-8. PCRE2's own check would read all the rest of it for every match.
    std::optional<ByteRange> find(std::string_view text, size_t position) {
        int result = 0;
        do {
            result = pcre2_match(pattern_.code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                 position, PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
        } while (result == PCRE2_ERROR_JIT_STACKLIMIT && grow_stack());
        if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
        if (result < 0) {
            fail("the tokenizer's pattern {} gave up on {} bytes of text ({}); use a shorter text",
                 quote(pattern_.text_), text.size(), describe_error(result));
        }
        const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
        return ByteRange{bounds[0], bounds[1]};
    }

    // A repeated group keeps a frame for every repetition.
    bool grow_stack() {
        if (stack_size_ >= kLargestStack) return false;
        stack_size_ *= 8;
        stack_.reset(pcre2_jit_stack_create(stack_size_, stack_size_, nullptr));
        pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
        return stack_ != nullptr;
    }

    const Pattern& pattern_;
    Owned<pcre2_match_data, pcre2_match_data_free> data_;
    Owned<pcre2_match_context, pcre2_match_context_free> context_;
    Owned<pcre2_jit_stack, pcre2_jit_stack_free> stack_;
    size_t stack_size_ = size_t{32} << 10;  // PCRE2's default
    std::string copy_;
};

Matcher::Matcher(const Pattern& pattern)
    : pattern_(pattern), search_(pattern.code_ ? std::make_unique<Search>(pattern) : nullptr) {}

Matcher::~Matcher() = default;

const std::vector<ByteRange>& Matcher::find_all(std::string_view text) {
    matches_.clear();
    if (text.empty()) return matches_;
    if (search_) {
        search_->find_all(text, matches_);
    } else {
        const std::string& wanted = pattern_.text_;
        for (size_t at = text.find(wanted); at != std::string_view::npos; at = text.find(wanted, at + wanted.size())) {
            matches_.push_back({at, at + wanted.size()});
        }
    }
    return matches_;
}

}  // namespace quern::tokenizer
