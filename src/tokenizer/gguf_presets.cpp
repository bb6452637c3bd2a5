#include "tokenizer/gguf_presets.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "base/error.h"

namespace quern::tokenizer {

namespace {

constexpr std::string_view kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr std::string_view kBeforeWord = R"([^\r\n\p{L}\p{N}]?)";
constexpr std::string_view kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kOneDigit = R"(\p{N})";
constexpr std::string_view kThreeDigits = R"(\p{N}{1,3})";
constexpr std::string_view kSymbols = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
constexpr std::string_view kSymbolsAndSlashes = R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)";
constexpr std::string_view kDeepSeekIdeographs = R"([\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+)";
constexpr std::string_view kDeepSeekCasedLetters =
    R"(\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF)"
    R"(\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5)"
    R"(\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF)"
    R"(\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57)"
    R"(\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3)"
    R"(\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D)"
    R"(\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184)"
    R"(\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787)"
    R"(\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\x{10400}-\x{1044F})"
    R"(\x{104B0}-\x{104D3}\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF})"
    R"(\x{1E900}-\x{1E943}]+)";

/// Each pattern splits what the one before it left.
void split_bytes(PreTokenizer& steps, std::initializer_list<std::string_view> patterns) {
    for (const std::string_view pattern : patterns) steps.split(Pattern::regex(pattern));
    steps.spell_in_byte_alphabet();
}

/// The pattern of GPT-4's cl100k, which many vary.
void like_cl100k(PreTokenizer& steps, std::string_view digits, std::string_view symbols = kSymbols,
                 std::string_view letter = R"(\p{L})") {
    split_bytes(steps, {fmt::format("{}|{}{}+|{}|{}|{}", kContraction, kBeforeWord, letter, digits, symbols, kSpaces)});
}

/// GPT-4o's o200k also cuts camelCase. `except` narrows its sets of letters.
std::string cased_words(bool with_contraction, std::string_view except = "") {
    const std::string upper = fmt::format("[{}{}]", R"(\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M})", except);
    const std::string lower = fmt::format("[{}{}]", R"(\p{Ll}\p{Lm}\p{Lo}\p{M})", except);
    const std::string ending = with_contraction ? fmt::format("{}?", kContraction) : "";
    return fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}", kBeforeWord, upper, lower, ending);
}

void like_o200k(PreTokenizer& steps, std::string_view words, std::string_view digits, std::string_view symbols) {
    split_bytes(steps, {fmt::format("{}|{}|{}|{}", words, digits, symbols, kSpaces)});
}

void gpt2(PreTokenizer& steps) {
    steps.split_like_gpt2();
    steps.spell_in_byte_alphabet();
}

void starcoder(PreTokenizer& steps) {
    steps.split_digits(/*individually=*/true);
    gpt2(steps);
}

void falcon(PreTokenizer& steps) {
    steps.split_punctuation(Matches::Contiguous);
    gpt2(steps);
    steps.split_digits(/*individually=*/false);
    steps.split(Pattern::regex("[0-9][0-9][0-9]"));
}

void llama3(PreTokenizer& steps) { like_cl100k(steps, kThreeDigits); }

void qwen2(PreTokenizer& steps) { like_cl100k(steps, kOneDigit); }

void qwen35(PreTokenizer& steps) {
    like_cl100k(steps, kOneDigit, R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", R"([\p{L}\p{M}])");
}

void seed_coder(PreTokenizer& steps) { like_cl100k(steps, kOneDigit, R"( ?[^\s\p{L}\p{N}\r\n]+)"); }

void gpt4o(PreTokenizer& steps) { like_o200k(steps, cased_words(true), kThreeDigits, kSymbolsAndSlashes); }

void tekken(PreTokenizer& steps) { like_o200k(steps, cased_words(false), kOneDigit, kSymbolsAndSlashes); }

// Groups of three digits, counted from the right. The first choice spares each later group a scan to the end.
void tekken_by_thousands(PreTokenizer& steps) {
    like_o200k(steps, cased_words(false), R"((?<=\p{N})\p{N}{3}|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N})))",
               kSymbolsAndSlashes);
}

void kimi_k2(PreTokenizer& steps) {
    like_o200k(steps, R"(\p{Han}+|)" + cased_words(true, R"(&&[^\p{Han}])"), kThreeDigits, kSymbols);
}

void deepseek_coder(PreTokenizer& steps) {
    split_bytes(steps, {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekIdeographs, kOneDigit});
}

void deepseek_llm(PreTokenizer& steps) {
    split_bytes(steps, {R"([\r\n])", kDeepSeekCasedLetters,
                        R"(\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+)", R"((?<!\s)\s+$)",
                        kDeepSeekIdeographs, kOneDigit});
}

void deepseek_v3(PreTokenizer& steps) {
    constexpr std::string_view kWords =
        R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)";
    split_bytes(steps, {kThreeDigits, R"([\u4E00-\u9FA5\u3040-\u30FF]+)", fmt::format("{}|{}", kWords, kSpaces)});
}

constexpr unsigned kNfc = 1;
constexpr unsigned kWholeWordsFirst = 2;
constexpr unsigned kAddsBos = 4;

struct Row {
    std::array<std::string_view, 4> names;
    void (*add_steps)(PreTokenizer&);
    unsigned flags = 0;
};

constexpr Row kRows[] = {
    {{"gpt-2", "phi-2", "roberta-bpe"}, gpt2},
    {{"mpt", "olmo"}, gpt2, kNfc},
    {{"smollm", "starcoder", "refact"}, starcoder},
    {{"command-r"}, starcoder, kNfc},
    {{"falcon"}, falcon},
    {{"llama-bpe", "llama3", "llama-v3", "lfm2"}, llama3, kWholeWordsFirst | kAddsBos},
    {{"smaug-bpe", "chatglm-bpe", "glm4", "glm5"}, llama3, kWholeWordsFirst},
    {{"dbrx"}, llama3},
    {{"qwen2", "deepseek-r1-qwen"}, qwen2, kNfc},
    {{"stablelm2", "hunyuan"}, qwen2},
    {{"qwen35"}, qwen35},  // its public test vectors hold unnormalized text
    {{"seed-coder"}, seed_coder},
    {{"gpt-4o", "llama4"}, gpt4o, kWholeWordsFirst},
    {{"minimax-m2"}, gpt4o},
    {{"tekken", "pixtral"}, tekken, kWholeWordsFirst | kAddsBos},
    {{"tekken-num3"}, tekken_by_thousands, kWholeWordsFirst | kAddsBos},
    {{"kimi-k2"}, kimi_k2, kWholeWordsFirst},
    {{"deepseek-coder"}, deepseek_coder},
    {{"deepseek-llm"}, deepseek_llm},
    {{"deepseek-v3", "hunyuan-dense"}, deepseek_v3},
};

}  // namespace

std::vector<std::string_view> preset_names() {
    std::vector<std::string_view> names;
    for (const Row& row : kRows) names.push_back(row.names.front());
    return names;
}

Preset find_preset(std::string_view name, std::string_view origin) {
    // Converters write "default" when they do not know.
    if (name.empty() || name == "default") {
        fail(
            "{} does not name its pre-tokenizer in tokenizer.ggml.pre; get a newer conversion, or use the model's "
            "safetensors folder",
            origin);
    }
    for (const Row& row : kRows) {
        if (std::ranges::find(row.names, name) == row.names.end()) continue;
        Preset preset{{}, (row.flags & kNfc) != 0, (row.flags & kWholeWordsFirst) != 0, (row.flags & kAddsBos) != 0};
        row.add_steps(preset.pre_tokenizer);
        return preset;
    }
    fail("{} uses the pre-tokenizer {}, which is not supported; use the model's safetensors folder", origin,
         quote(name));
}

}  // namespace quern::tokenizer
