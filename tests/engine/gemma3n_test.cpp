// What Gemma 3n promises beyond its logits.
#include "checkpoint/gguf.h"
#include "graph/passes.h"
#include "support/errors.h"
#include "support/tiny_models.h"

namespace quern {
namespace {

using test::Table;

TEST(Gemma3n, EmbeddingsStandInForTokens) {
    for (const std::string name : {"gemma3n", "gemma3n_options"}) {
        const GgufFile reference = read_gguf(test::case_path(name) / "expected.gguf");
        const Table expected = test::table_of(reference.tensors.at("embedded_logits"));
        const auto ids = reference.metadata.get<std::vector<int64_t>>("ids");
        const std::vector<Token> tokens(ids.begin(), ids.begin() + std::ssize(expected));
        std::vector<float> embeddings(reference.tensors.at("embeddings").elements());
        reference.tensors.at("embeddings").decode_row(0, embeddings);

        Engine engine(test::trace_case(test::case_path(name)), test::engine_options(2, 7, TensorType::F32));
        Sequence sequence = engine.new_sequence();
        EXPECT_ERROR(engine.run({{&sequence, tokens, Engine::Logits::None, {}, std::span(embeddings).first(5)}}, {}),
                     "the embeddings hold 5 numbers");
        Table found;
        engine.run({{&sequence, tokens, Engine::Logits::All, {}, embeddings}},
                   [&](size_t, int, std::span<const float> row) { found.emplace_back(row.begin(), row.end()); });
        EXPECT_LT(test::worst_relative_error(found, expected), 1e-4) << name;
        EXPECT_EQ(std::ranges::count(sequence.tokens(), Sequence::kEmbedded), tokens.size());
    }
}

TEST(Gemma3n, PromptTokensSkipTheSharingLayersAndTheTableIsOnlyLookedUp) {
    // Of its 8 layers, the last 3 share.
    const Graph graph = fuse(prune_rows(test::trace_case(test::case_path("gemma3n")).graph));
    EXPECT_EQ(graph.caches.size(), 5);
    int in_sharing_layers = 0;
    for (const Node& node : graph.nodes) {
        for (const Matrix& matrix : multiplied_matrices(node.op)) {
            EXPECT_EQ(matrix->name.find("embed_tokens_per_layer"), std::string::npos);
            const size_t at = matrix->name.find("layers.");
            if (at == std::string::npos || std::stoi(matrix->name.substr(at + 7)) < 5) continue;
            EXPECT_TRUE(node.rows.wanted) << matrix->name;
            ++in_sharing_layers;
        }
    }
    EXPECT_GT(in_sharing_layers, 0);
}

TEST(Gemma3n, NamesThePartsThatImagesAndAudioWouldNeed) {
    const Senses senses = test::trace_case(test::case_path("gemma3n_multimodal")).senses;
    EXPECT_ERROR(senses.require_vision(), "vision tower (MobileNet-V5)");
    EXPECT_ERROR(senses.refuse_audio(), "audio encoder");
}

}  // namespace
}  // namespace quern
