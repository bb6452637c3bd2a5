// Gemma 4's assistants: predictors that come in a file of their own. An assistant is a narrow stack of Gemma's blocks
// with queries alone, which attend over the model's last sliding cache and its last global one.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/gemma.h"

namespace quern::models {

namespace {

constexpr Name kCentroids{"mtp_centroids|mtp.centroids", "masked_embedding.centroids"};
constexpr Name kOrdering{"mtp_token_ordering.weight|mtp.token_ordering.weight", "masked_embedding.token_ordering"};

[[noreturn]] void refuse_model() {
    fail("this assistant was made for another model; use the one that is published with this model");
}

Cache last_cache(const Graph& model, bool slides) {
    for (int index = static_cast<int>(model.caches.size()) - 1; index >= 0; --index) {
        const CacheSpec& spec = model.caches[index];
        if ((spec.window > 0) == slides && spec.of == CacheSpec::Of::Sequence && spec.latent == 0) return {index};
    }
    refuse_model();
}

Value trace_block(const Config& config, const Weights& block, const Graph& model, bool slides, int hidden, Value x) {
    SelfAttention::Options options;
    options.head_norm_epsilon = read_rms_epsilon(config);
    options.scale = 1;
    const Cache cache = options.shared.emplace(last_cache(model, slides));
    const CacheSpec& spec = model.caches[cache.index];
    const AttentionShape shape{x.width(), config.size(keys::kHeads), spec.heads, spec.head_size};
    config.product(keys::kHeads, shape.heads, shape.head_size);
    const std::optional<Rope> rope = Rope::of_keys(*x.graph, model, cache);
    if (!rope || shape.heads % shape.kv_heads != 0) refuse_model();
    const SelfAttention attention(*x.graph, block, shape, spec.window, options);
    const GatedFeedForward feed_forward(block, x.width(), hidden, read_gemma_activation(config));
    const auto norm = [&](Name name, Value input) { return rms_norm(config, block.at(name), input); };

    x = x + norm(kAfterAttention, attention(attention_input(config, block, x), &*rope));
    x = x + norm(kAfterFeedForward, feed_forward(norm(kBeforeFeedForward, x)));
    return with_layer_scale(config, block, x);
}

/// The tokens of each centroid in turn. A folder has that list, and GGUF has each token's centroid.
std::vector<int> read_token_order(const Config& config, const Weights& root, int vocabulary, int centroids) {
    if (config.is_folder()) return root.indices(kOrdering, vocabulary, vocabulary);
    const std::vector<int> centroid_of = root.indices(kOrdering, vocabulary, centroids);
    std::vector<int> order(vocabulary);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int token) { return centroid_of[token]; });
    return order;
}

/// Scores only the tokens of the best few centroids, which spares reading nearly all of the head.
Value centroid_head(const Config& config, const Weights& root, const Tensor& head, Value x) {
    constexpr Name kCount{"centroid_count|n_centroids", "num_centroids"};
    const auto vocabulary = static_cast<int>(head.rows());
    const int count = config.size(kCount, 2048, op::Route::kMostExperts);
    if (vocabulary % count != 0) config.refuse(kCount, "does not divide the vocabulary; fetch the file again");
    const op::Route best{.chosen = config.size({"centroid_top_k", "centroid_intermediate_top_k"}, 32, count),
                         .gating = op::Route::Gating::Sigmoid,
                         .renormalises = false};
    const std::vector<int> order = read_token_order(config, root, vocabulary, count);
    std::vector<int> places(vocabulary);
    for (int place = 0; place < vocabulary; ++place) places[order[place]] = place;

    constexpr double kHuge = 1e30;  // makes any gate 1, and the logit of a token that is not scored nearly -infinity
    const Value gates = route(Linear(root.at(kCentroids), x.width(), count)(x), best);
    const Value is_chosen = min(gates * kHuge, 1);
    const Value wanted = spread(is_chosen, vocabulary / count);
    const Value barred = spread((is_chosen - 1) * kHuge, vocabulary / count);
    return pick(times_sparse(Linear(reordered(head, order))(x), wanted) + barred, 1, places);
}

}  // namespace

Value gemma4_assistant(Graph& graph, const Config& whole, const Weights& root, const Graph& model) {
    const Config config = whole.section({"", "text_config"});
    const int model_width = model.nodes[model.features].width;
    const int vocabulary = model.nodes[model.output].width;
    const auto embedding = std::ranges::find_if(model.nodes, [&](const Node& node) {
        return std::holds_alternative<op::Lookup>(node.op) && node.width == model_width;
    });
    const Weights own = root.at({"", "model"});
    const Weights table = own.at({"token_embd", "embed_tokens"});
    if (whole.size({"embedding_length_out|backbone_embedding_length", "backbone_hidden_size"}) != model_width ||
        embedding == model.nodes.end() || table.rows("weight") != vocabulary)
        refuse_model();
    for (const Weights& unused : {table, root.at("output"), root.at("rope_freqs"), root.at(kCentroids)})
        unused.ignore_all();
    root.ignore(kOrdering);

    const int width = config.size(keys::kWidth);
    const Value token = lookup(graph, std::get<op::Lookup>(embedding->op)) * std::sqrt(model_width);
    const Linear narrow(root.at({"nextn.pre_projection|mtp_pre_proj", "pre_projection"}), 2 * model_width, width);
    const Linear widen(root.at({"nextn.post_projection|mtp_post_proj", "post_projection"}), width, model_width);
    const std::vector<int> windows = read_listed_windows(config, 6);
    const std::vector<int> hidden = config.layer_sizes(keys::kHidden);

    Value x = narrow(join({token, earlier_features(graph, model_width)}));
    for (int layer = 0; layer < config.layers(); ++layer)
        x = trace_block(config, own.at({"blk", "layers"}).at(layer), model, windows[layer] > 0, hidden[layer], x);
    x = rms_norm(config, own.at(kFinalNorm), x);

    const Weights untied = root.at({"output_extra|output", "lm_head"});
    const Tensor head = (untied.has("weight") ? untied : table).matrix("weight", vocabulary, width);
    const bool has_centroids = whole.get("use_ordered_embeddings", false) && root.has(kOrdering);
    const Value logits = has_centroids ? centroid_head(whole, root, head, x) : Linear(head)(x);
    return join({logits, widen(x)});
}

}  // namespace quern::models
