// Builds a tokenizer from the tokenizer.ggml.* keys of a GGUF file.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "checkpoint/metadata.h"
#include "tokenizer/bert_stages.h"
#include "tokenizer/gguf_presets.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"
#include "tokenizer/world.h"

namespace quern {

namespace tokenizer {

namespace {

std::string key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }

class GgufLoader {
public:
    explicit GgufLoader(const Metadata& gguf) : gguf_(gguf) {}

    Pipeline load() {
        const auto model = gguf_.get<std::string>(key("model"));
        if (model == "rwkv") return load_world();
        if (model == "bert") return load_word_piece();
        if (model == "t5") return load_unigram();
        const auto pre = gguf_.find<std::string>(key("pre")).value_or("");
        if (model != "gpt2" && model != "llama" && model != "gemma4") {
            fail(
                "{} uses the tokenizer model {}, which is not supported; choose a model with a BPE, SentencePiece, "
                "WordPiece or RWKV World tokenizer",
                gguf_.origin(), quote(model));
        }
        read_vocabulary(gguf_.strings(key("tokens")));
        // Some writers of Gemma 4's tokenizer give its name only as the pre-tokenizer's. Ollama labels Gemma 3n's as
        // GPT-2's, and only its alphabet tells.
        const bool is_mislabelled = model == "gpt2" && pre == "default" && vocabulary_.find("▁") != kNoToken &&
                                    vocabulary_.find("<0x00>") != kNoToken;
        const bool is_marked_bpe = model == "gemma4" || pre == "gemma4" || is_mislabelled;
        const bool is_sentence_piece = model == "llama" && !is_marked_bpe;

        read_special_tokens(is_sentence_piece);
        pipeline_.raw_tokens = AddedTokens(collect_added_tokens());
        if (is_marked_bpe) {
            build_marked_bpe();
        } else if (is_sentence_piece) {
            build_sentence_piece();
        } else {
            build_byte_level(find_preset(pre, gguf_.origin()));
        }
        for (const std::string_view option : {"remove_extra_whitespaces", "normalizer.strip_accents"}) {
            if (!flag(option, false)) continue;
            fail("{} sets {}, which is not supported; use the model's safetensors folder", gguf_.origin(), key(option));
        }
        return std::move(pipeline_);
    }

private:
    Pipeline load_world() {
        std::vector<std::string> spellings = gguf_.strings(key("tokens"));
        for (std::string& spelling : spellings) spelling = unescape_world_token(spelling, gguf_.origin());
        read_vocabulary(spellings);
        // The keys for BOS and EOS are not read: some converters took them from settings that name ordinary text.
        bos_ = eos_ = kWorldBoundary;
        vocabulary_.set_kind(kWorldBoundary, TokenKind::Control);
        for (const char* name : {"bos_token", "eos_token"}) pipeline_.named_tokens[name] = spellings[kWorldBoundary];
        read_end_tokens();
        read_shared_options(/*adds_bos=*/false, /*nfc=*/false);

        // The converter respells token 0, but keeps a chat template that writes it the folder's way.
        std::vector<AddedToken> added = collect_added_tokens();
        added.push_back({.text = std::string(kWorldBoundaryInFolders), .id = kWorldBoundary, .is_control = true});
        pipeline_.raw_tokens = AddedTokens(std::move(added));
        finish_world_pipeline(pipeline_, gguf_.origin());
        return std::move(pipeline_);
    }

    Pipeline load_word_piece() {
        std::vector<std::string> spellings = gguf_.strings(key("tokens"));
        read_vocabulary(spellings);
        // The oldest files say nothing of case. A vocabulary for lower case has no capital.
        const bool lowers_case = flag("normalizer.lowercase", vocabulary_.find(word_piece_in_gguf("A")) == kNoToken);
        for (Token token = 0; token < vocabulary_.size(); ++token) {
            std::string& spelling = spellings[token];
            const bool is_bracketed = spelling.size() > 2 && spelling.starts_with('[') && spelling.ends_with(']');
            if (spelling.starts_with(kSpaceMark) || (vocabulary_.kind(token) == TokenKind::Normal && !is_bracketed))
                spelling = word_piece_in_folder(spelling);
        }
        read_vocabulary(spellings);
        unknown_ = name_token("unk_token", "unknown_token_id", vocabulary_.find("[UNK]"));
        bos_ = name_token("cls_token", gguf_.has(key("cls_token_id")) ? "cls_token_id" : "bos_token_id",
                          vocabulary_.find("[CLS]"));
        separator_ = name_token("sep_token", "seperator_token_id", vocabulary_.find("[SEP]"));
        name_token("pad_token", "padding_token_id", vocabulary_.find("[PAD]"));
        name_token("mask_token", "mask_token_id", vocabulary_.find("[MASK]"));
        add_around_raw_text("add_bos_token", true, bos_, pipeline_.prefix);
        add_around_raw_text("add_sep_token", true, separator_, pipeline_.suffix);
        // Converters clear that flag where a pair has one separator, and set this one instead.
        if (pipeline_.suffix.empty()) add_around_raw_text("add_eos_token", true, separator_, pipeline_.suffix);
        pipeline_.between = pipeline_.suffix;

        pipeline_.raw_tokens = AddedTokens(collect_added_tokens());
        normalize_like_bert(pipeline_.normalizer, {.strips_accents = flag("normalizer.strip_accents", lowers_case),
                                                   .lowers_case = lowers_case});
        split_like_bert(pipeline_.pre_tokenizer);
        const WordPieceOptions options{.unknown = unknown_};
        pipeline_.word_model = make_word_piece(vocabulary_, options, gguf_.origin());
        pipeline_.decoding = word_piece_decoding(options.continuation_mark, /*closes_up_punctuation=*/true);
        return std::move(pipeline_);
    }

    Pipeline load_unigram() {
        read_vocabulary(gguf_.strings(key("tokens")));
        read_special_tokens(/*is_sentence_piece=*/false);
        if (unknown_ == kNoToken) unknown_ = name_token("unk_token", "unknown_token_id", vocabulary_.find("<unk>"));
        pipeline_.raw_tokens = AddedTokens(collect_added_tokens());
        if (const auto numbers = gguf_.find<std::vector<int64_t>>(key("precompiled_charsmap"))) {
            std::vector<std::byte> stored(numbers->size());
            std::ranges::transform(*numbers, stored.begin(), [](int64_t number) { return std::byte(number); });
            if (!stored.empty()) pipeline_.normalizer.map_characters({stored, gguf_.origin()});
        }
        read_shared_options(/*adds_bos=*/false, /*nfc=*/false, /*adds_eos=*/true);
        if (flag("remove_extra_whitespaces", false)) {
            pipeline_.normalizer.replace(Pattern::regex(" {2,}"), " ");
            pipeline_.normalizer.replace(Pattern::regex(R"(\A | \z)"), "");
        }
        mark_spaces(/*prefix_by_default=*/true);
        pipeline_.word_model =
            make_unigram(vocabulary_, read_scores(), {.unknown = unknown_, .byte_fallback = true}, gguf_.origin());
        return std::move(pipeline_);
    }

    [[noreturn]] void fail_corrupt(std::string_view name, std::string_view fault) const {
        fail("{}: {} {}; correct the file or fetch it again", gguf_.origin(), key(name), fault);
    }

    bool flag(std::string_view name, bool otherwise) const { return gguf_.find<bool>(key(name)).value_or(otherwise); }

    /// One value for each token, or none if the key is absent.
    template <class T>
    std::vector<T> per_token(std::string_view name) const {
        std::optional<std::vector<T>> values = gguf_.find<std::vector<T>>(key(name));
        if (!values) return {};
        if (std::ssize(*values) != vocabulary_.size()) {
            fail_corrupt(name, fmt::format("has {} entries for {} tokens", values->size(), vocabulary_.size()));
        }
        return *std::move(values);
    }

    Token checked_id(std::string_view name, int64_t id) const {
        if (id == -1 || id == UINT32_MAX) return kNoToken;
        if (!vocabulary_.contains(id)) {
            fail_corrupt(name, fmt::format("is {}, but there are {} tokens", id, vocabulary_.size()));
        }
        return static_cast<Token>(id);
    }

    TokenKind kind_of(int64_t type) const {
        using enum TokenKind;
        // By GGUF's numbers: undefined, normal, unknown, control, user-defined, unused, byte.
        constexpr TokenKind kKinds[] = {Normal, Normal, Control, Control, Added, Unused, Normal};
        if (type < 0 || type >= std::ssize(kKinds)) fail_corrupt("token_type", fmt::format("holds the type {}", type));
        return kKinds[type];
    }

    void read_vocabulary(const std::vector<std::string>& spellings) {
        vocabulary_ = Vocabulary(std::vector<std::string_view>(spellings.begin(), spellings.end()), gguf_.origin());
        const std::vector<int64_t> types = per_token<int64_t>("token_type");
        for (Token token = 0; token < std::ssize(types); ++token) vocabulary_.set_kind(token, kind_of(types[token]));
    }

    Token name_token(const char* variable, std::string_view name, Token otherwise = kNoToken) {
        const auto id = gguf_.find<int64_t>(key(name));
        const Token token = id ? checked_id(name, *id) : otherwise;
        if (!vocabulary_.contains(token)) return kNoToken;
        pipeline_.named_tokens[variable] = vocabulary_.spelling(token);
        if (vocabulary_.kind(token) == TokenKind::Added || !gguf_.has(key("token_type"))) {
            vocabulary_.set_kind(token, TokenKind::Control);
        }
        return token;
    }

    void read_special_tokens(bool is_sentence_piece) {
        unknown_ = name_token("unk_token", "unknown_token_id", is_sentence_piece ? 0 : kNoToken);
        bos_ = name_token("bos_token", "bos_token_id", is_sentence_piece ? 1 : kNoToken);
        eos_ = name_token("eos_token", "eos_token_id", is_sentence_piece ? 2 : kNoToken);
        name_token("pad_token", "padding_token_id");
        separator_ = name_token("sep_token", "seperator_token_id");  // GGUF's spelling
        name_token("mask_token", "mask_token_id");
        read_end_tokens();
    }

    void read_end_tokens() {
        for (const std::string_view name : {"eot_token_id", "eom_token_id", "eos_token_ids"}) {
            for (const int64_t id : gguf_.find<std::vector<int64_t>>(key(name)).value_or(std::vector<int64_t>{})) {
                if (checked_id(name, id) != kNoToken) pipeline_.end_tokens.push_back(static_cast<Token>(id));
            }
        }
        // Older converters typed these as user-defined, which would let a message end a turn.
        for (const Token token : find_end_of_turn_tokens(vocabulary_)) vocabulary_.set_kind(token, TokenKind::Control);
    }

    // GGUF has no place for `rstrip`. Phi-3's vocabulary, known by its placeholders, sets it on all but three tokens.
    std::vector<AddedToken> collect_added_tokens() const {
        const bool strips = vocabulary_.find("<|placeholder1|>") != kNoToken && vocabulary_.find("<|end|>") != kNoToken;
        std::vector<AddedToken> added;
        for (Token token = 0; token < vocabulary_.size(); ++token) {
            const TokenKind kind = vocabulary_.kind(token);
            if (kind != TokenKind::Added && kind != TokenKind::Control) continue;
            const std::string_view text = vocabulary_.spelling(token);
            added.push_back(
                {.text = std::string(text),
                 .id = token,
                 .is_control = kind == TokenKind::Control,
                 .takes_spaces_after = strips && text != "<unk>" && text != "<s>" && text != "<|endoftext|>"});
        }
        return added;
    }

    void add_around_raw_text(std::string_view name, bool otherwise, Token token, std::vector<Token>& place) const {
        if (!flag(name, otherwise && token != kNoToken)) return;
        if (token == kNoToken) fail_corrupt(name, "is set, but the file does not say which token that is");
        place.push_back(token);
    }

    void read_shared_options(bool adds_bos, bool nfc, bool adds_eos = false) {
        add_around_raw_text("add_bos_token", adds_bos, bos_, pipeline_.prefix);
        add_around_raw_text("add_eos_token", adds_eos, eos_, pipeline_.suffix);
        pipeline_.between = pipeline_.suffix;
        if (separator_ != kNoToken && flag("add_sep_token", false)) pipeline_.between.push_back(separator_);
        if (flag("normalizer.nfc", nfc)) pipeline_.normalizer.unicode_form(UnicodeForm::Nfc);
        if (flag("normalizer.lowercase", false)) pipeline_.normalizer.lowercase();
    }

    std::vector<Merge> read_merges() const {
        const std::vector<std::string>& lines = gguf_.strings(key("merges"));
        std::vector<Merge> merges;
        merges.reserve(lines.size());
        for (const std::string_view line : lines) {
            const size_t space = line.find(' ', 1);
            if (space == std::string_view::npos)
                fail_corrupt("merges", fmt::format("holds {}, not a pair", quote(line)));
            // Converters respell added tokens but not the merges that made them, so some merges lead nowhere.
            if (const auto merge = find_merge(vocabulary_, line.substr(0, space), line.substr(space + 1))) {
                merges.push_back(*merge);
            }
        }
        return merges;
    }

    void mark_spaces(bool prefix_by_default) {
        const auto scheme = gguf_.find<std::string>(key("metaspace.prepend_scheme"));
        SpacePrefix prefix = SpacePrefix::Never;
        if (scheme) prefix = parse_space_prefix(*scheme, gguf_.origin());
        // Without a scheme, SentencePiece's rule holds: every stretch of text gets a space, even if it has one.
        const bool always_prepends = !scheme && flag("add_space_prefix", prefix_by_default);
        if (always_prepends) pipeline_.normalizer.prepend(" ");
        pipeline_.pre_tokenizer.mark_spaces(std::string(kSpaceMark), prefix);

        pipeline_.decoding.byte_tokens = true;
        pipeline_.decoding.space_mark = kSpaceMark;
        if (always_prepends || prefix != SpacePrefix::Never) {
            pipeline_.decoding.leading_space = Decoding::LeadingSpace::DropOne;
        }
    }

    std::vector<double> read_scores() const {
        std::vector<double> scores = per_token<double>("scores");
        scores.resize(vocabulary_.size());
        if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) {
            fail_corrupt("scores", "holds a NaN");
        }
        return scores;
    }

    void build_sentence_piece() {
        read_shared_options(/*adds_bos=*/true, /*nfc=*/false);
        mark_spaces(/*prefix_by_default=*/true);
        pipeline_.word_model = make_sentence_piece(read_scores(), unknown_);
    }

    void build_marked_bpe() {
        read_shared_options(/*adds_bos=*/true, /*nfc=*/false);
        mark_spaces(/*prefix_by_default=*/false);
        pipeline_.word_model =
            make_bpe(vocabulary_, read_merges(), {.byte_fallback = true, .unknown = unknown_, .fuse_unknown = true});
    }

    void build_byte_level(Preset preset) {
        read_shared_options(preset.adds_bos, preset.nfc);
        pipeline_.pre_tokenizer = std::move(preset.pre_tokenizer);
        pipeline_.word_model = make_bpe(vocabulary_, read_merges(), {.whole_words_first = preset.whole_words_first});
        pipeline_.decoding.byte_alphabet = true;
    }

    const Metadata& gguf_;
    Pipeline pipeline_;
    Vocabulary& vocabulary_ = pipeline_.vocabulary;
    Token bos_ = kNoToken;
    Token eos_ = kNoToken;
    Token unknown_ = kNoToken;
    Token separator_ = kNoToken;
};

}  // namespace

}  // namespace tokenizer

bool Tokenizer::present_in(const Metadata& gguf) {
    const auto model = gguf.find<std::string>(tokenizer::key("model"));
    return model && *model != "none" && *model != "no_vocab";
}

Tokenizer Tokenizer::from_gguf(const Metadata& gguf) {
    if (!present_in(gguf)) fail("{} has no tokenizer; use a file that has one, or give token ids", gguf.origin());
    return Tokenizer(tokenizer::GgufLoader(gguf).load());
}

}  // namespace quern
