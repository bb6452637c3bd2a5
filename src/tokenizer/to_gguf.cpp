// GGUF does not describe a tokenizer's stages, but names one of the usual kinds. The right one is found by trial.
#include "tokenizer/to_gguf.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/metadata.h"
#include "tokenizer/bert_stages.h"
#include "tokenizer/gguf_presets.h"
#include "tokenizer/json_components.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_json.h"
#include "tokenizer/world.h"

namespace quern {

namespace tokenizer {

namespace {

using Keys = Metadata::Entries;  // without "tokenizer.ggml."

/// Has something for every rule in which the usual pre-tokenizers and normalizers differ.
constexpr std::string_view kProbe =
    "Hello, World! It's JOHN'S camelCase HTMLParser; they'll've 1 12 1234 1234567 3.14 x86_64 \u0663\u0664\u00BD\n\n"
    "  two   spaces\t\ttabs \r\n a/b//\n/c ...\n!?\r\n(#include <x.h>) $5+=^ e\u0301 \u00C9t\u00E9 \u0928\u092E\u0938"
    "\u094D\u0924\u0947 \u4F60\u597Dabc\u4E16\u754C\u3002\u3053\u3093\uD55C\uAE00 \u041C\u0438\u0440 \uFB01 \U0001F642 "
    " ";

void set_all(const Keys& keys, Metadata& gguf) {
    for (const auto& [key, value] : keys) gguf.set("tokenizer.ggml." + key, value);
}

std::vector<Keys> ways_to_prefix_a_space() {
    return {{{"add_space_prefix", true}},
            {{"add_space_prefix", false}},
            {{"add_space_prefix", true}, {"metaspace.prepend_scheme", "first"}},
            {{"add_space_prefix", true}, {"metaspace.prepend_scheme", "always"}}};
}

int64_t gguf_type(const Pipeline& pipeline, Token token) {
    enum : int64_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };
    const Vocabulary& vocabulary = pipeline.vocabulary;
    if (!vocabulary.contains(token) || vocabulary.kind(token) == TokenKind::Unused) return Unused;
    if (vocabulary.kind(token) == TokenKind::Control) return Control;
    if (vocabulary.kind(token) == TokenKind::Added) return UserDefined;
    return pipeline.decoding.byte_tokens && parse_byte_token(vocabulary.spelling(token)) ? Byte : Normal;
}

class Exporter {
public:
    Exporter(const std::filesystem::path& folder, int size)
        : folder_(folder), tokenizer_(Tokenizer::from_folder(folder)), pipeline_(tokenizer_.pipeline()), size_(size) {}

    std::vector<std::string> write(Metadata& gguf) const {
        const bool is_world = !std::filesystem::exists(folder_ / "tokenizer.json");
        Metadata shared(folder_.string());
        set_all(vocabulary_keys(is_world), shared);

        std::optional<Metadata> best;
        int fewest_misses = 0;
        for (const Keys& kind : is_world ? std::vector<Keys>{{{"model", "rwkv"}}} : likely_kinds()) {
            Metadata trial = shared;
            set_all(kind, trial);
            const Tokenizer written = Tokenizer::from_gguf(trial);
            const int misses = count_misses(written, texts_with_added_tokens());
            if (count_misses(written, plain_texts()) > 0 || (best && misses >= fewest_misses)) continue;
            best = std::move(trial);
            fewest_misses = misses;
            if (misses == 0) break;
        }
        if (!best) {
            fail("GGUF cannot describe the tokenizer in {}; run the folder itself, with --quant to quantize it",
                 folder_.string());
        }
        for (const auto& [key, value] : best->entries()) gguf.set(key, value);
        std::vector<std::string> warnings;
        if (fewest_misses > 0)
            warnings.emplace_back(
                "GGUF cannot say exactly how this tokenizer finds its added tokens, so some prompts will split "
                "differently");
        if (gguf.has("tokenizer.ggml.metaspace.prepend_scheme"))
            warnings.emplace_back("llama.cpp will put a space after each special token, where this tokenizer may not");
        if (gguf.get<std::string>("tokenizer.ggml.model") == "bert" && !normalizes("\u00C9", "e"))
            warnings.emplace_back("llama.cpp may drop the capitals and accents that this tokenizer keeps");
        return warnings;
    }

private:
    Keys vocabulary_keys(bool is_world) const {
        std::vector<std::string> spellings(size_);
        std::vector<int64_t> types(size_);
        for (Token token = 0; token < size_; ++token) {
            const std::string_view spelling = token < tokenizer_.size() ? pipeline_.vocabulary.spelling(token) : "";
            spellings[token] = is_world ? escape_world_token(spelling) : std::string(spelling);
            if (spelling.empty()) spellings[token] = fmt::format("[PAD{}]", token);
            types[token] = gguf_type(pipeline_, token);
        }
        Keys keys{{"tokens", std::move(spellings)}, {"token_type", std::move(types)}};

        const auto name = [&](const char* key, std::optional<Token> token) {
            if (token && *token < size_) keys[key] = int64_t{*token};
        };
        const auto named = [&](const char* variable) { return find_named(pipeline_, variable); };
        name("bos_token_id", pipeline_.prefix.empty() ? tokenizer_.bos() : pipeline_.prefix.front());
        name("eos_token_id", pipeline_.suffix.empty() ? tokenizer_.eos() : pipeline_.suffix.front());
        if (is_world) name("eot_token_id", pipeline_.turn_separator);
        name("unknown_token_id", named("unk_token"));
        name("padding_token_id", named("pad_token"));
        name("seperator_token_id", named("sep_token"));
        name("mask_token_id", named("mask_token"));
        keys["add_bos_token"] = !pipeline_.prefix.empty();
        keys["add_eos_token"] = !pipeline_.suffix.empty();
        if (pipeline_.between.size() > pipeline_.suffix.size() && named("sep_token") == pipeline_.between.back())
            keys["add_sep_token"] = true;
        return keys;
    }

    /// The likeliest first.
    std::vector<Keys> likely_kinds() const {
        const TokenizerJson file(folder_ / "tokenizer.json");
        const Json settings = parse_json(file.settings(), file.origin());
        const ModelType type = read_model_type(settings, file.origin());
        if (type == ModelType::WordPiece) return {word_piece_kind()};
        if (type == ModelType::Unigram) return unigram_kinds(file, settings);
        const std::vector<Merge> merges = file.merges(pipeline_.vocabulary);
        if (!pipeline_.decoding.byte_alphabet) return kinds_with_space_marks(merges);

        const BpeOptions options = read_bpe_options(settings, file.origin(), pipeline_.vocabulary);
        const bool nfc = normalizes("e\u0301", "\u00E9");
        std::optional<Keys> best;
        int most_in_common = -1;
        for (const std::string_view name : preset_names()) {
            const Preset preset = find_preset(name, file.origin());
            const int in_common = (preset.whole_words_first == options.whole_words_first ? 4 : 0) +
                                  (preset.nfc == nfc ? 2 : 0) + (preset.adds_bos == !pipeline_.prefix.empty() ? 1 : 0);
            if (in_common <= most_in_common || words_of(preset.pre_tokenizer) != words_of(pipeline_.pre_tokenizer))
                continue;
            most_in_common = in_common;
            best = Keys{{"model", "gpt2"}, {"pre", std::string(name)}, {"merges", spell(merges)}};
            if (preset.nfc != nfc) best->emplace("normalizer.nfc", nfc);
            if (normalizes("A", "a")) best->emplace("normalizer.lowercase", true);
        }
        return best ? std::vector{*best} : std::vector<Keys>{};
    }

    Keys word_piece_kind() const {
        auto spellings = std::get<std::vector<std::string>>(vocabulary_keys(/*is_world=*/false).at("tokens"));
        for (Token token = 0; token < std::min(size_, tokenizer_.size()); ++token) {
            if (pipeline_.vocabulary.kind(token) == TokenKind::Normal)
                spellings[token] = word_piece_in_gguf(spellings[token]);
        }
        return {{"model", "bert"},
                {"pre", "default"},
                {"tokens", std::move(spellings)},
                {"normalizer.lowercase", normalizes("A", "a")},
                {"normalizer.strip_accents", normalizes("\u00E9", "e")}};
    }

    std::vector<Keys> unigram_kinds(const TokenizerJson& file, const Json& settings) const {
        std::vector<double> scores = file.scores();
        scores.resize(size_);
        const Token unknown = read_unigram_options(settings, file.origin(), pipeline_.vocabulary).unknown;
        Keys model{{"model", "t5"}, {"pre", "default"}, {"scores", scores}, {"unknown_token_id", int64_t{unknown}}};
        if (const std::vector<std::byte> stored = read_character_map(settings, file.origin()); !stored.empty()) {
            std::vector<int64_t> numbers(stored.size());
            std::ranges::transform(stored, numbers.begin(), std::to_integer<int64_t>);
            model["precompiled_charsmap"] = std::move(numbers);
        }
        std::vector<Keys> kinds;
        for (const bool trims : {true, false}) {
            for (const Keys& spaces : ways_to_prefix_a_space()) {
                kinds.push_back(model);
                kinds.back().insert(spaces.begin(), spaces.end());
                kinds.back()["remove_extra_whitespaces"] = trims;
            }
        }
        return kinds;
    }

    /// Such a tokenizer was nearly always made from SentencePiece's, whose scores give the order of its merges.
    std::vector<Keys> kinds_with_space_marks(const std::vector<Merge>& merges) const {
        std::vector<double> scores(size_, -static_cast<double>(merges.size()));
        for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
            if (merges[rank].result < size_) scores[merges[rank].result] = static_cast<double>(-rank);
        }
        std::vector<Keys> kinds;
        for (const Keys& model : {Keys{{"model", "llama"}, {"pre", "default"}, {"scores", scores}},
                                  Keys{{"model", "gemma4"}, {"merges", spell(merges)}}}) {
            for (const Keys& spaces : ways_to_prefix_a_space()) {
                kinds.push_back(model);
                kinds.back().insert(spaces.begin(), spaces.end());
            }
        }
        return kinds;
    }

    std::vector<std::string> spell(const std::vector<Merge>& merges) const {
        std::vector<std::string> lines;
        lines.reserve(merges.size());
        for (const Merge& merge : merges) {
            lines.push_back(fmt::format("{} {}", pipeline_.vocabulary.spelling(merge.left),
                                        pipeline_.vocabulary.spelling(merge.right)));
        }
        return lines;
    }

    bool normalizes(const char* from, const char* to) const {
        return pipeline_.normalizer.apply({from, {}}).text == to;
    }

    static std::vector<std::string> words_of(const PreTokenizer& steps) {
        const Words words = steps.apply(std::string(kProbe), /*starts_input=*/true);
        std::vector<std::string> found;
        found.reserve(words.ranges.size());
        for (const ByteRange range : words.ranges) found.emplace_back(words.at(range));
        return found;
    }

    /// The last is a sample of the vocabulary, which puts the merges to work.
    std::vector<std::string> plain_texts() const {
        constexpr int kSamples = 4000;
        const int count = std::min(size_, tokenizer_.size());
        std::string sample = "x";
        for (Token token = 0; token < count; token += 1 + count / kSamples) {
            if (pipeline_.vocabulary.kind(token) == TokenKind::Normal) sample += tokenizer_.bytes_of(token);
        }
        return {std::string(kProbe), " a", "  a", "\na", sample};
    }

    std::vector<std::string> texts_with_added_tokens() const {
        std::vector<std::string> texts;
        for (Token token = 0; token < std::min(size_, tokenizer_.size()); ++token) {
            const TokenKind kind = pipeline_.vocabulary.kind(token);
            if (kind == TokenKind::Control || kind == TokenKind::Added)
                texts.push_back(fmt::format("{0}a{0} b {0}\nc", pipeline_.vocabulary.spelling(token)));
        }
        return texts;
    }

    int count_misses(const Tokenizer& written, const std::vector<std::string>& texts) const {
        return static_cast<int>(std::ranges::count_if(texts, [&](const std::string& text) {
            return written.with_specials(written.encode(text)) != tokenizer_.with_specials(tokenizer_.encode(text));
        }));
    }

    std::filesystem::path folder_;
    Tokenizer tokenizer_;
    const Pipeline& pipeline_;
    int size_;
};

}  // namespace

}  // namespace tokenizer

std::vector<std::string> tokenizer_to_gguf(const std::filesystem::path& folder, int size, Metadata& gguf) {
    if (Tokenizer::present_in_folder(folder)) return tokenizer::Exporter(folder, size).write(gguf);
    gguf.set("tokenizer.ggml.model", "none");
    return {fmt::format("{} has no tokenizer.json, so the file will take only token ids", folder.string())};
}

}  // namespace quern
