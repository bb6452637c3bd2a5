// Lets Python tests and benchmarks drive grammars: `grammar_driver TOKENIZER`, where that is a folder or a GGUF file.
//
// Each line of input is a request, and gets one line in reply.
//   "schema", "regex", "gbnf" or "tools"   the grammar; tools are {name: schema}, called amid free text
//   "texts"    -> "accepted": whether the masks let each through, token by token, to a match;
//                 "tokens" and "mask_seconds": its tokens, and the time of the mask before each
//   "walks"    -> "outputs": the matches that so many random walks through the masks ended in
// The reply has "compile_seconds" too, or else only "error".
#include <algorithm>
#include <bit>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "checkpoint/gguf.h"
#include "grammar/builder.h"
#include "grammar/matcher.h"
#include "tokenizer/tokenizer.h"

namespace quern::grammar {
namespace {

double thread_seconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

Builder::Symbol chat_with_tools(Builder& builder, const Json& tools) {
    std::vector<Builder::Symbol> calls;
    for (auto tool = tools.begin(); tool != tools.end(); ++tool) {
        const std::string opening = "<tool_call>\n{\"name\": \"" + tool.key() + "\", \"arguments\": ";
        calls.push_back(builder.sequence({builder.literal(opening), builder.json_object({tool.value(), tool.key()}),
                                          builder.literal("}\n</tool_call>")}));
    }
    const Builder::Symbol text = builder.text_without({"<tool_call>"});
    return builder.sequence({text, builder.repeat(builder.sequence({builder.choice(calls), text}), 0)});
}

std::shared_ptr<const Grammar> compile(const Json& request) {
    Builder builder;
    if (request.contains("regex")) return builder.finish(builder.regex(request["regex"].get<std::string>(), "regex"));
    if (request.contains("gbnf")) return builder.finish(builder.gbnf(request["gbnf"].get<std::string>(), "gbnf"));
    if (request.contains("tools")) return builder.finish(chat_with_tools(builder, request["tools"]));
    return builder.finish(builder.json({request.at("schema"), "schema"}));
}

bool has(std::span<const uint64_t> mask, Token token) { return (mask[token / 64] >> (token % 64)) & 1; }

class Driver {
public:
    explicit Driver(const std::filesystem::path& path)
        : tokenizer_(is_directory(path) ? Tokenizer::from_folder(path)
                                        : Tokenizer::from_gguf(read_gguf_metadata(path))),
          trie_(make_token_trie(tokenizer_)) {
        for (const char* text : {"\"", "\\", "}", "]", ",", ":", "@", "0"})
            closers_.push_back(tokenizer_.encode(text).at(0));
    }

    Json answer(const Json& request) {
        const double start = thread_seconds();
        const Matcher matcher(compile(request), trie_);
        Json reply{{"compile_seconds", thread_seconds() - start}, {"outputs", Json::array()}};
        for (const Json& text : request.value("texts", Json::array())) follow(matcher, text.get<std::string>(), reply);
        for (int seed = 0; seed < request.value("walks", 0); ++seed)
            if (const std::optional<std::string> output = walk(matcher, seed)) reply["outputs"].push_back(*output);
        return reply;
    }

private:
    void follow(Matcher matcher, const std::string& text, Json& reply) const {
        const std::vector<Token> tokens = tokenizer_.encode(text);
        std::vector<double> seconds;
        bool is_allowed = true;
        for (size_t i = 0; i < tokens.size() && is_allowed; ++i) {
            const std::string bytes = tokenizer_.bytes_of(tokens[i]);
            const double start = thread_seconds();
            is_allowed = has(matcher.allowed_tokens(), tokens[i]);
            if (matcher.accept(bytes) != is_allowed)
                fail("the mask is wrong about {} in {}", quote(bytes), quote(text));
            seconds.push_back(thread_seconds() - start);
        }
        reply["accepted"].push_back(is_allowed && matcher.is_complete());
        reply["tokens"].push_back(tokens);
        reply["mask_seconds"].push_back(seconds);
    }

    /// The longer it gets, the more it favours tokens that tend to end things.
    std::optional<std::string> walk(Matcher matcher, int seed) const {
        constexpr unsigned kSteps = 600;
        std::mt19937 random(seed);
        std::string text;
        for (unsigned step = 0; step < kSteps; ++step) {
            const std::span<const uint64_t> mask = matcher.allowed_tokens();
            const std::optional<Token> any = pick(mask, random);
            if (matcher.is_complete() && (!any || random() % 8 == 0)) return text;
            if (!any) fail("{} is a dead end", quote(text));
            Token token = *any;
            for (unsigned tries = random() % (2 + step / 16); tries > 0; --tries)
                if (const Token closer = closers_[random() % closers_.size()]; has(mask, closer)) token = closer;
            text += tokenizer_.bytes_of(token);
            if (!matcher.accept(tokenizer_.bytes_of(token))) fail("the mask is wrong about the end of {}", quote(text));
        }
        return std::nullopt;
    }

    static std::optional<Token> pick(std::span<const uint64_t> mask, std::mt19937& random) {
        int count = 0;
        for (const uint64_t word : mask) count += std::popcount(word);
        if (count == 0) return std::nullopt;
        int skipped = static_cast<int>(random() % count);
        Token token = 0;
        while (std::popcount(mask[token / 64]) <= skipped) {
            skipped -= std::popcount(mask[token / 64]);
            token += 64;
        }
        while (!has(mask, token) || skipped-- > 0) ++token;
        return token;
    }

    Tokenizer tokenizer_;
    std::shared_ptr<const TokenTrie> trie_;
    std::vector<Token> closers_;
};

}  // namespace
}  // namespace quern::grammar

int main(int argc, char** argv) {
    if (argc != 2) {
        std::cerr << "usage: grammar_driver TOKENIZER\n";
        return 2;
    }
    quern::grammar::Driver driver(argv[1]);
    for (std::string line; std::getline(std::cin, line);) {
        quern::Json reply;
        try {
            reply = driver.answer(quern::parse_json(line, "the request"));
        } catch (const quern::Error& error) {
            reply = {{"error", error.what()}};
        }
        std::cout << reply.dump() << '\n';
    }
}
