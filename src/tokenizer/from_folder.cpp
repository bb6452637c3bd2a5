// Builds a tokenizer from a Hugging Face folder, combining its files as transformers does.
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/metadata.h"
#include "tokenizer/json_components.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_json.h"
#include "tokenizer/world.h"

namespace quern {

namespace tokenizer {

namespace {

namespace fs = std::filesystem;

struct Declaration {
    AddedToken token;
    bool normalized = false;
};

/// Added tokens by id. The id is checked when the vocabulary is built.
using Declarations = std::map<int64_t, Declaration>;

bool file_exists(const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
}

Json read_if_present(const fs::path& path) { return file_exists(path) ? read_json_object(path) : Json::object(); }

Declaration read_declaration(const Metadata& fields) {
    const auto flag = [&](std::string_view key) { return fields.find<bool>(key).value_or(false); };
    return {{.text = fields.get<std::string>("content"),
             .is_control = flag("special"),
             .takes_spaces_before = flag("lstrip"),
             .takes_spaces_after = flag("rstrip"),
             .whole_word_only = flag("single_word")},
            fields.find<bool>("normalized").value_or(!flag("special"))};
}

/// A token is named by its text, or by an object with "content". Empty for anything else.
std::string text_of(const Json& token) {
    const Json& text = token.is_object() ? member(token, "content") : token;
    return text.is_string() ? text.get<std::string>() : "";
}

class FolderLoader {
public:
    explicit FolderLoader(const fs::path& folder)
        : folder_(folder),
          config_origin_((folder / "tokenizer_config.json").string()),
          config_(read_if_present(config_origin_)) {
        if (member(config_, "split_special_tokens") == true) {
            fail("{} sets split_special_tokens, which is not supported; remove it", config_origin_);
        }
        if (!config_.contains("added_tokens_decoder"))
            config_.update(read_if_present(folder_ / "special_tokens_map.json"));
    }

    Pipeline load_json(const fs::path& path) {
        const TokenizerJson file(path);
        const Json settings = parse_json(file.settings(), file.origin());
        const ModelType type = read_model_type(settings, file.origin());
        for (const Json& token : member(settings, "added_tokens")) {
            const Metadata fields = Metadata::from_json(token, file.origin() + " (added_tokens)");
            added_[fields.get<int64_t>("id")] = read_declaration(fields);
        }
        read_added_tokens_decoder();
        if (type == ModelType::Unigram) make_sentinels_text();
        build_vocabulary(file.vocabulary(), file.origin());
        name_tokens();
        if (type == ModelType::Unigram && class_splits_at_spaces()) pipeline_.pre_tokenizer.split_at_spaces();
        read_stages(settings, file.origin(), pipeline_);
        install_added_tokens();
        pipeline_.word_model = make_word_model(type, file, settings);
        return std::move(pipeline_);
    }

    Pipeline load_world(const fs::path& path) {
        const std::vector<std::string> spellings = read_world_vocabulary(path);
        std::vector<TokenizerJson::Entry> entries;
        entries.reserve(spellings.size());
        for (const std::string& spelling : spellings) entries.push_back({spelling, std::ssize(entries) + 1});

        // Many folders name the blank line as EOS, and transformers then gives it a new id that the model never saw.
        const auto keep_separator_as_text = [&] {
            std::erase_if(added_, [](const auto& entry) { return entry.second.token.text == kWorldTurnSeparator; });
        };
        read_added_tokens_file();
        read_added_tokens_decoder();
        keep_separator_as_text();
        const std::string boundary = declare_world_boundary();
        build_vocabulary(std::move(entries), path.string());
        name_tokens();
        keep_separator_as_text();
        for (const char* name : {"bos_token", "eos_token"}) pipeline_.named_tokens.try_emplace(name, boundary);
        install_added_tokens();
        if (member(config_, "add_bos_token") == true) pipeline_.prefix = {kWorldBoundary};
        finish_world_pipeline(pipeline_, path.string());
        return std::move(pipeline_);
    }

private:
    std::unique_ptr<WordModel> make_word_model(ModelType type, const TokenizerJson& file, const Json& settings) const {
        const std::string& origin = file.origin();
        if (type == ModelType::WordPiece)
            return make_word_piece(vocabulary_, read_word_piece_options(settings, origin, vocabulary_), origin);
        if (type == ModelType::Unigram)
            return make_unigram(vocabulary_, file.scores(), read_unigram_options(settings, origin, vocabulary_),
                                origin);
        const BpeOptions options = read_bpe_options(settings, origin, vocabulary_);
        return make_bpe(vocabulary_, file.merges(vocabulary_), options);
    }

    /// T5's mark the gaps in a text, and what fills each. So users type them, and read them.
    void make_sentinels_text() {
        for (auto& [id, declaration] : added_) {
            if (declaration.token.text.starts_with("<extra_id_")) declaration.token.is_control = false;
        }
    }

    /// For these, transformers does so whatever tokenizer.json says, since SentencePiece drops surplus spaces.
    bool class_splits_at_spaces() const {
        const std::string name = text_of(member(config_, "tokenizer_class"));
        return name.starts_with("T5Tokenizer") || name.starts_with("XLMRobertaTokenizer");
    }

    /// Returns its spelling.
    std::string declare_world_boundary() {
        AddedToken& token = added_[kWorldBoundary].token;
        if (token.text.empty()) token.text = text_of(member(config_, "bos_token"));
        if (token.text.empty()) token.text = kWorldBoundaryInFolders;
        token.is_control = true;
        return token.text;
    }

    /// added_tokens.json maps texts to ids. A tokenizer.json makes it redundant.
    void read_added_tokens_file() {
        const Json ids = read_if_present(folder_ / "added_tokens.json");
        for (const auto& [text, id] : ids.items()) {
            added_[id.is_number_integer() ? id.get<int64_t>() : -1] = {{.text = text}};
        }
    }

    void read_added_tokens_decoder() {
        for (const auto& [key, token] : member(config_, "added_tokens_decoder").items()) {
            int64_t id = -1;
            if (std::from_chars(key.data(), key.data() + key.size(), id).ptr != key.data() + key.size()) id = -1;
            added_[id] = read_declaration(Metadata::from_json(token, config_origin_ + " (added_tokens_decoder)"));
        }
    }

    void build_vocabulary(std::vector<TokenizerJson::Entry> entries, const std::string& origin) {
        for (const auto& [id, declaration] : added_) entries.push_back({declaration.token.text, id});
        // Ids may have gaps, but none so wide that a small file could ask for much memory.
        const int64_t id_limit = std::ssize(entries) + (1 << 20);
        std::vector<std::string_view> spellings;
        spellings.reserve(entries.size());
        for (const auto& [spelling, id] : entries) {
            if (id < 0 || id >= id_limit) {
                fail("the tokenizer in {} gives {} the id {}, which is out of range; correct it or fetch it again",
                     folder_.string(), quote(spelling), id);
            }
            if (id >= std::ssize(spellings)) spellings.resize(id + 1);
            if (!spellings[id].empty() && spellings[id] != spelling) {
                fail("the tokenizer in {} gives the id {} to both {} and {}; correct it or fetch it again",
                     folder_.string(), id, quote(spellings[id]), quote(spelling));
            }
            spellings[id] = spelling;
        }
        vocabulary_ = Vocabulary(spellings, origin);
    }

    /// A token that the settings call special becomes a control token, unless it is an added token already.
    void declare_special(const std::string& text) {
        const Token token = vocabulary_.find(text);
        if (token != kNoToken) added_.try_emplace(token, Declaration{{.text = text, .is_control = true}});
    }

    void name_token(const std::string& name, const std::string& text) {
        if (text.empty()) return;
        pipeline_.named_tokens[name] = text;
        declare_special(text);
    }

    void name_tokens() {
        for (const auto& [key, value] : config_.items()) {
            if (key.ends_with("_token")) name_token(key, text_of(value));
        }
        for (const char* group : {"additional_special_tokens", "extra_special_tokens"}) {
            const Json& tokens = member(config_, group);
            for (const auto& [key, value] : tokens.items()) {
                tokens.is_object() ? name_token(key, text_of(value)) : declare_special(text_of(value));
            }
        }
        // Some folders leave these two to defaults in transformers' code. The model's own config then has their ids.
        for (const std::string name : {"bos_token", "eos_token"}) {
            if (config_.contains(name)) continue;
            const Json id = member(read_if_present(folder_ / "config.json"), name + "_id");
            const auto declared = id.is_number_integer() ? added_.find(id.get<int64_t>()) : added_.end();
            if (declared != added_.end()) name_token(name, declared->second.token.text);
        }
    }

    void install_added_tokens() {
        std::vector<AddedToken> raw;
        std::vector<AddedToken> normalized;
        for (auto& [id, declaration] : added_) {
            AddedToken& token = declaration.token;
            token.id = static_cast<Token>(id);
            vocabulary_.set_kind(token.id, token.is_control ? TokenKind::Control : TokenKind::Added);
            if (declaration.normalized) {
                token.text = pipeline_.normalizer.apply({token.text, {}}).text;
                if (!token.is_control) pipeline_.decoding.normalized_spellings[token.id] = token.text;
            }
            (declaration.normalized ? normalized : raw).push_back(std::move(token));
        }
        pipeline_.raw_tokens = AddedTokens(std::move(raw));
        pipeline_.normalized_tokens = AddedTokens(std::move(normalized));
    }

    fs::path folder_;
    std::string config_origin_;
    Json config_;
    Declarations added_;
    Pipeline pipeline_;
    Vocabulary& vocabulary_ = pipeline_.vocabulary;
};

}  // namespace

}  // namespace tokenizer

bool Tokenizer::present_in_folder(const std::filesystem::path& folder) {
    return tokenizer::file_exists(folder / "tokenizer.json") ||
           tokenizer::file_exists(folder / tokenizer::kWorldVocabularyFile);
}

Tokenizer Tokenizer::from_folder(const std::filesystem::path& folder) {
    using tokenizer::FolderLoader;
    const std::filesystem::path json = folder / "tokenizer.json";
    const std::filesystem::path world = folder / tokenizer::kWorldVocabularyFile;
    if (tokenizer::file_exists(json)) return Tokenizer(FolderLoader(folder).load_json(json));
    if (tokenizer::file_exists(world)) return Tokenizer(FolderLoader(folder).load_world(world));
    fail(
        "{} has no tokenizer.json; write one with transformers' AutoTokenizer and save_pretrained, or use a GGUF "
        "of this model",
        folder.string());
}

}  // namespace quern
