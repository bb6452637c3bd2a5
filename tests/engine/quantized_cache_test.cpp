// Quantized keys and values in every family: with windows, shared caches, images and copied pages.
#include "backend/cpu/kernels/kernels.h"
#include "backend/reference/reference_backend.h"
#include "checkpoint/gguf.h"
#include "support/tiny_models.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using enum TensorType;
using test::logits_of;
using test::logits_up_to;
using test::Prompt;
using test::Table;

/// Past a page.
constexpr size_t kMostTokens = 80;

EngineOptions options_for(TensorType keys, TensorType values, int threads = 1, int batch = 512) {
    EngineOptions options = test::engine_options(threads, batch, keys);
    options.kv_type.values = values;
    // Activations that were rounded to BF16 would hide what the cache does.
    if (cpu::available_kernels().front() == "avx512_bf16") options.instruction_set = "avx512";
    return options;
}

template <class Check>
void for_each_case_with_a_cache(Check check) {
    int cases = 0;
    for (const fs::path folder : fs::directory_iterator(test::case_path(""))) {
        if (!fs::exists(folder / "config.json")) continue;
        const Model model = test::trace_case(folder);
        if (model.graph.caches.empty()) continue;
        const auto ids = read_gguf_metadata(folder / "expected.gguf").get<std::vector<int64_t>>("ids");
        Prompt prompt;
        for (const int64_t id : std::span(ids).first(std::min(ids.size(), kMostTokens))) {
            prompt.tokens.push_back(static_cast<Token>(id));
            if (model.senses.vision && id == model.senses.vision->token)
                prompt.images.push_back(test::case_image(model, folder, prompt.images.size()));
        }
        SCOPED_TRACE(folder);
        check(model, prompt);
        ++cases;
    }
    EXPECT_GT(cases, 10);
}

/// A fork goes on from the middle of a shared page, beside its parent, and then goes back and does so again.
Table logits_by_detours(Engine& engine, const Prompt& prompt) {
    Sequence parent = engine.new_sequence();
    const int middle = prompt.size() / 2 | 1;
    Table table = logits_up_to(engine, parent, prompt, middle);
    Sequence fork = parent.fork();
    fork.snapshot();
    const std::vector<Token> wrong_turn(9, 1);
    engine.run({{&fork, wrong_turn, Engine::Logits::None}}, {});
    EXPECT_EQ(fork.truncate(middle), middle);
    while (fork.length() < prompt.size()) {
        engine.run({{&parent, std::span(wrong_turn).first(1), Engine::Logits::None},
                    prompt.next(engine, fork, fork.length() % 3 + 1, Engine::Logits::All)},
                   [&](size_t, int, std::span<const float> row) { table.emplace_back(row.begin(), row.end()); });
    }
    return table;
}

TEST(QuantizedCache, IsExactInEveryFamily) {
    for_each_case_with_a_cache([](const Model& model, const Prompt& prompt) {
        for (const auto& [keys, values] : {std::pair{Q8_0, Q4_0}, {Q4_0, Q8_0}}) {
            Engine engine(model, options_for(keys, values, 3, 13));
            EXPECT_TRUE(test::same_bits(logits_of(model, options_for(keys, values), prompt),
                                        logits_by_detours(engine, prompt)));
        }
    });
}

/// A code that rounds the other way moves the logits, but by much less than quantizing them all does.
TEST(QuantizedCache, FollowsTheReferenceInEveryFamily) {
    for_each_case_with_a_cache([](const Model& model, Prompt prompt) {
        prompt.tokens.resize(std::min(prompt.size(), 16));
        const Table expected = logits_of(model, options_for(Q8_0, Q4_0), prompt, make_reference_backend);
        EXPECT_LT(test::worst_relative_error(logits_of(model, options_for(Q8_0, Q4_0), prompt), expected),
                  test::worst_relative_error(logits_of(model, options_for(F32, F32), prompt), expected) / 10);
    });
}

}  // namespace
}  // namespace quern
