#include "tokenizer/json_components.h"

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/error.h"
#include "checkpoint/metadata.h"
#include "tokenizer/bert_stages.h"

namespace quern::tokenizer {

namespace {

/// One object with a "type", in some role such as "normalizer".
class Component {
public:
    Component(const Json& json, std::string_view role, const std::string& origin)
        : json_(json),
          role_(role),
          values_(Metadata::from_json(json, fmt::format("{} ({})", origin, role))),
          origin_(origin),
          type_(values_.find<std::string>("type").value_or("")) {}

    /// Whether it has this type. If so, it may have no options but these.
    bool is(std::string_view type, std::initializer_list<std::string_view> options = {}) const {
        if (type_ != type) return false;
        for (const auto& item : json_.items()) {
            if (item.key() != "type" && std::ranges::find(options, item.key()) == options.end())
                refuse_option(item.key());
        }
        return true;
    }

    const Metadata& values() const { return values_; }
    const Json& at(const std::string& key) const { return member(json_, key); }
    bool flag(std::string_view key, bool otherwise) const { return values_.find<bool>(key).value_or(otherwise); }
    std::string text(std::string_view key) const { return values_.get<std::string>(key); }

    std::string nonempty_text(const std::string& key) const {
        std::string value = text(key);
        if (value.empty()) refuse_option(key);
        return value;
    }

    const Json& list(const std::string& key) const {
        if (!at(key).is_array()) values_.fail_missing(key);
        return at(key);
    }

    Pattern pattern() const {
        return values_.has("pattern.Regex") ? Pattern::regex(text("pattern.Regex"))
                                            : Pattern::literal(nonempty_text("pattern.String"));
    }

    [[noreturn]] void refuse() const {
        fail("{} uses the {} {}, which is not supported; choose another model, or a GGUF of this one", origin_, role_,
             quote(type_));
    }

    [[noreturn]] void refuse_option(const std::string& key) const {
        fail(
            "{}: the option {} of the {} {} is not supported as it is set; choose another model, or a GGUF of this one",
            origin_, quote(key), role_, quote(type_));
    }

private:
    const Json& json_;
    std::string_view role_;
    Metadata values_;
    const std::string& origin_;
    std::string type_;
};

/// Appends a stage's components in order, with every Sequence opened.
void flatten(const Json& json, const char* role, const char* list_key, const std::string& origin,
             std::vector<Component>& components) {
    if (json.is_null()) return;
    Component component(json, role, origin);
    if (component.is("Sequence", {list_key})) {
        for (const Json& part : component.list(list_key)) flatten(part, role, list_key, origin, components);
    } else {
        components.push_back(std::move(component));
    }
}

bool is_character_map(const Component& step) { return step.is("Precompiled", {"precompiled_charsmap"}); }

std::vector<std::byte> character_map_of(const Component& step) {
    auto stored = from_base64(step.text("precompiled_charsmap"));
    if (!stored) step.refuse_option("precompiled_charsmap");
    return *std::move(stored);
}

void add_normalizer(const Component& step, Normalizer& normalizer) {
    if (step.is("NFC")) return normalizer.unicode_form(UnicodeForm::Nfc);
    if (step.is("NFD")) return normalizer.unicode_form(UnicodeForm::Nfd);
    if (step.is("NFKC")) return normalizer.unicode_form(UnicodeForm::Nfkc);
    if (step.is("NFKD")) return normalizer.unicode_form(UnicodeForm::Nfkd);
    if (step.is("Lowercase")) return normalizer.lowercase();
    if (step.is("Prepend", {"prepend"})) return normalizer.prepend(step.text("prepend"));
    if (step.is("Replace", {"pattern", "content"})) return normalizer.replace(step.pattern(), step.text("content"));
    if (step.is("Strip", {"strip_left", "strip_right"})) {
        return normalizer.strip(step.flag("strip_left", true), step.flag("strip_right", true));
    }
    if (step.is("StripAccents")) return normalizer.replace(Pattern::regex(R"(\p{M})"), "");
    if (is_character_map(step)) return normalizer.map_characters({character_map_of(step), step.values().origin()});
    if (step.is("BertNormalizer", {"clean_text", "handle_chinese_chars", "strip_accents", "lowercase"})) {
        const bool lowers_case = step.flag("lowercase", true);
        return normalize_like_bert(normalizer, {.cleans = step.flag("clean_text", true),
                                                .splits_ideographs = step.flag("handle_chinese_chars", true),
                                                .strips_accents = step.flag("strip_accents", lowers_case),
                                                .lowers_case = lowers_case});
    }
    step.refuse();
}

Matches behavior_of(const Component& step) {
    const std::string name = step.values().find<std::string>("behavior").value_or("Isolated");
    if (name == "Isolated") return Matches::Isolated;
    if (name == "Removed") return Matches::Removed;
    if (name == "MergedWithPrevious") return Matches::MergedWithPrevious;
    if (name == "MergedWithNext") return Matches::MergedWithNext;
    if (name == "Contiguous") return Matches::Contiguous;
    step.refuse_option("behavior");
}

bool is_byte_level(const Component& step) {
    return step.is("ByteLevel", {"add_prefix_space", "trim_offsets", "use_regex"});
}

bool is_metaspace(const Component& step) {
    return step.is("Metaspace", {"replacement", "str_rep", "prepend_scheme", "add_prefix_space", "split"});
}

SpacePrefix space_prefix_of(const Component& step) {
    if (!step.flag("add_prefix_space", true)) return SpacePrefix::Never;
    return parse_space_prefix(step.values().find<std::string>("prepend_scheme").value_or("always"),
                              step.values().origin());
}

void add_pre_tokenizer(const Component& step, PreTokenizer& steps) {
    if (step.is("Split", {"pattern", "behavior", "invert"})) {
        steps.split(step.pattern(), behavior_of(step), step.flag("invert", false));
    } else if (is_byte_level(step)) {
        if (step.flag("add_prefix_space", true)) steps.mark_spaces(" ", SpacePrefix::Always);
        if (step.flag("use_regex", true)) steps.split_like_gpt2();
        steps.spell_in_byte_alphabet();
    } else if (is_metaspace(step)) {
        const std::string mark = step.nonempty_text("replacement");
        steps.mark_spaces(mark, space_prefix_of(step));
        if (step.flag("split", true)) steps.split(Pattern::literal(mark), Matches::MergedWithNext);
    } else if (step.is("Digits", {"individual_digits"})) {
        steps.split_digits(step.flag("individual_digits", false));
    } else if (step.is("Punctuation", {"behavior"})) {
        steps.split_punctuation(behavior_of(step));
    } else if (step.is("WhitespaceSplit")) {
        steps.split_at_spaces();
    } else if (step.is("BertPreTokenizer")) {
        split_like_bert(steps);
    } else if (step.is("Whitespace")) {
        steps.split(Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), Matches::Removed, /*invert=*/true);
    } else {
        step.refuse();
    }
}

Token checked_token(const Component& step, int64_t id, const Vocabulary& vocabulary) {
    if (!vocabulary.contains(id)) {
        fail("{} adds the id {}, but there are {} tokens; correct the file or fetch it again", step.values().origin(),
             id, vocabulary.size());
    }
    return static_cast<Token>(id);
}

/// The tokens before, between and after the texts of the template at `key`.
std::vector<std::vector<Token>> read_template(const Component& step, const std::string& key,
                                              const Vocabulary& vocabulary) {
    std::vector<std::vector<Token>> runs(1);
    for (const Json& piece : step.list(key)) {
        if (!member(piece, "Sequence").is_null()) {
            runs.emplace_back();
            continue;
        }
        const Json& name = member(member(piece, "SpecialToken"), "id");
        if (!name.is_string()) step.refuse_option(key);
        const std::string ids = fmt::format("special_tokens.{}.ids", name.get<std::string>());
        for (const int64_t id : step.values().get<std::vector<int64_t>>(ids))
            runs.back().push_back(checked_token(step, id, vocabulary));
    }
    return runs;
}

void add_post_processor(const Component& step, Pipeline& pipeline) {
    const auto surround = [&](const std::vector<Token>& before, const std::vector<Token>& after) {
        pipeline.prefix.insert(pipeline.prefix.begin(), before.begin(), before.end());
        pipeline.suffix.insert(pipeline.suffix.end(), after.begin(), after.end());
    };
    const auto named = [&](const std::string& key) {  // as [spelling, id]
        const Json& pair = step.list(key);
        if (pair.size() != 2 || !pair[1].is_number_integer()) step.refuse_option(key);
        return checked_token(step, pair[1].get<int64_t>(), pipeline.vocabulary);
    };
    const bool is_roberta = step.is("RobertaProcessing", {"sep", "cls", "trim_offsets", "add_prefix_space"});
    if (is_roberta || step.is("BertProcessing", {"sep", "cls"})) {
        surround({named("cls")}, {named("sep")});
        pipeline.between.assign(is_roberta ? 2 : 1, named("sep"));
    } else if (step.is("TemplateProcessing", {"single", "pair", "special_tokens"})) {
        const auto single = read_template(step, "single", pipeline.vocabulary);
        if (single.size() != 2) step.refuse_option("single");
        surround(single[0], single[1]);
        const auto pair = step.at("pair").is_array() ? read_template(step, "pair", pipeline.vocabulary) : single;
        pipeline.between = pair[pair.size() == 3 ? 1 : pair.size() - 1];
    } else if (!is_byte_level(step)) {  // which adjusts offsets only
        step.refuse();
    }
}

// Text is streamed, so only decoders that work token by token can be followed.
Decoding read_decoding(const std::vector<Component>& steps) {
    using enum Decoding::LeadingSpace;
    if (steps.size() == 1 && steps[0].is("WordPiece", {"prefix", "cleanup"}))
        return word_piece_decoding(steps[0].text("prefix"), steps[0].flag("cleanup", true));
    Decoding decoding;
    bool fused = false;
    for (const Component& step : steps) {
        const bool may_mark_spaces = decoding.space_mark.empty() && !decoding.byte_alphabet && !fused;
        if (is_byte_level(step) && &step == &steps.front()) {
            decoding.byte_alphabet = fused = true;
        } else if (step.is("ByteFallback") && !fused) {
            decoding.byte_tokens = true;
        } else if (step.is("Fuse")) {
            fused = true;
        } else if (step.is("Replace", {"pattern", "content"}) && may_mark_spaces) {
            if (step.text("content") != " ") step.refuse_option("content");
            if (step.values().has("pattern.Regex")) step.refuse_option("pattern");
            decoding.space_mark = step.nonempty_text("pattern.String");
        } else if (is_metaspace(step) && may_mark_spaces) {
            decoding.space_mark = step.nonempty_text("replacement");
            if (space_prefix_of(step) != SpacePrefix::Never) decoding.leading_space = DropAllInFirstToken;
        } else if (step.is("Strip", {"content", "start", "stop"}) && fused && decoding.leading_space == Keep) {
            if (step.text("content") != " ") step.refuse_option("content");
            if (step.at("start") != 0 && step.at("start") != 1) step.refuse_option("start");
            if (step.at("stop") != 0) step.refuse_option("stop");
            if (step.at("start") == 1) decoding.leading_space = DropOne;
        } else {
            step.refuse();
        }
    }
    return decoding;
}

}  // namespace

const Json& member(const Json& json, const std::string& key) {
    static const Json null;
    const auto found = json.find(key);
    return found == json.end() ? null : *found;
}

void read_stages(const Json& settings, const std::string& origin, Pipeline& pipeline) {
    const auto stage = [&](const char* key, const char* list_key) {
        std::vector<Component> components;
        flatten(member(settings, key), key, list_key, origin, components);
        return components;
    };
    for (const Component& step : stage("normalizer", "normalizers")) add_normalizer(step, pipeline.normalizer);
    for (const Component& step : stage("pre_tokenizer", "pretokenizers"))
        add_pre_tokenizer(step, pipeline.pre_tokenizer);
    for (const Component& step : stage("post_processor", "processors")) add_post_processor(step, pipeline);
    pipeline.decoding = read_decoding(stage("decoder", "decoders"));
    if (member(settings, "decoder").is_null()) {
        pipeline.decoding.space_before_each = true;
        pipeline.decoding.leading_space = Decoding::LeadingSpace::DropOne;
    }
}

ModelType read_model_type(const Json& settings, const std::string& origin) {
    const Component model(member(settings, "model"), "model", origin);
    // The oldest files give no type, and one option tells.
    const auto is = [&](std::string_view type, bool seems_so, std::initializer_list<std::string_view> options) {
        return model.is(type, options) || (seems_so && model.is("", options));
    };
    if (is("Unigram", model.values().has("unk_id"), {"unk_id", "byte_fallback"})) return ModelType::Unigram;
    if (is("WordPiece", model.values().has("max_input_chars_per_word"),
           {"unk_token", "continuing_subword_prefix", "max_input_chars_per_word"}))
        return ModelType::WordPiece;
    if (is("BPE", true,
           {"dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk", "byte_fallback",
            "ignore_merges"}))
        return ModelType::Bpe;
    model.refuse();
}

BpeOptions read_bpe_options(const Json& settings, const std::string& origin, const Vocabulary& vocabulary) {
    const Component model(member(settings, "model"), "model", origin);
    if (model.values().find<double>("dropout").value_or(0) != 0) model.refuse_option("dropout");
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
        if (!model.values().find<std::string>(affix).value_or("").empty()) model.refuse_option(affix);
    }
    return {.whole_words_first = model.flag("ignore_merges", false),
            .byte_fallback = model.flag("byte_fallback", false),
            .unknown = vocabulary.find(model.values().find<std::string>("unk_token").value_or("")),
            .fuse_unknown = model.flag("fuse_unk", false)};
}

WordPieceOptions read_word_piece_options(const Json& settings, const std::string& origin,
                                         const Vocabulary& vocabulary) {
    const Component model(member(settings, "model"), "model", origin);
    return {.unknown = vocabulary.find(model.text("unk_token")),
            .continuation_mark = model.text("continuing_subword_prefix"),
            .longest_word = model.values().get<int64_t>("max_input_chars_per_word")};
}

UnigramOptions read_unigram_options(const Json& settings, const std::string& origin, const Vocabulary& vocabulary) {
    const Component model(member(settings, "model"), "model", origin);
    const int unknown = model.values().find<int>("unk_id").value_or(kNoToken);
    return {.unknown = vocabulary.contains(unknown) ? unknown : kNoToken,
            .byte_fallback = model.flag("byte_fallback", false)};
}

std::vector<std::byte> read_character_map(const Json& settings, const std::string& origin) {
    std::vector<Component> steps;
    flatten(member(settings, "normalizer"), "normalizer", "normalizers", origin, steps);
    const auto found = std::ranges::find_if(steps, is_character_map);
    return found == steps.end() ? std::vector<std::byte>() : character_map_of(*found);
}

}  // namespace quern::tokenizer
