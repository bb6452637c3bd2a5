#include "engine/generation.h"

#include <cmath>

#include "support/errors.h"

namespace quern {
namespace {

using Tokens = std::vector<Token>;
using Status = Generation::Status;

Model tiny(const std::string& name) { return Model::trace(Checkpoint::open("tests/data/models/" + name)); }

class Generating : public testing::Test {
protected:
    static EngineOptions options() {
        EngineOptions result;
        result.context = 40;
        result.sequences = 3;
        result.batch = 8;
        return result;
    }

    static Request request(Tokens prompt, std::optional<int> max_tokens, Tokens end_tokens = {}) {
        return {std::move(prompt), max_tokens, {}, std::move(end_tokens)};
    }
    static Tokens output(const Generation& generation) {
        return {generation.output().begin(), generation.output().end()};
    }

    Generation generate(Sequence& on, Request what) {
        Generation generation(engine, on, std::move(what));
        while (generation.status() == Status::Running) Generation::step(engine, {&generation, 1});
        return generation;
    }
    Tokens alone(Request what) {
        Sequence fresh = engine.new_sequence();
        return output(generate(fresh, std::move(what)));
    }

    Engine engine{tiny("llama"), options()};
    Sequence sequence = engine.new_sequence();
};

TEST_F(Generating, StopsAtTheLimitAnEndTokenOrAFullContext) {
    const Generation limited = generate(sequence, request({1, 2}, 5));
    EXPECT_EQ(limited.status(), Status::ReachedLimit);
    ASSERT_EQ(limited.output().size(), 5);

    const Generation ended = generate(sequence, request({1, 2}, 5, {limited.output()[0]}));
    EXPECT_EQ(ended.status(), Status::Ended);
    EXPECT_EQ(ended.output().size(), 1);

    EXPECT_EQ(generate(sequence, request({1, 2}, std::nullopt)).status(), Status::ContextFull);
    EXPECT_EQ(sequence.length(), 40);
    EXPECT_TRUE(generate(sequence, request({1, 2}, 0)).output().empty());
}

TEST_F(Generating, ALaterTurnComputesOnlyWhatIsNew) {
    Tokens prompt{1, 2, 3};
    std::ranges::copy(output(generate(sequence, request(prompt, 6))), std::back_inserter(prompt));
    prompt.insert(prompt.end(), {7, 8});
    const Generation second = generate(sequence, request(prompt, 6));
    EXPECT_EQ(second.cached_tokens(), 8);  // the last sampled token had not been fed in
    EXPECT_EQ(output(second), alone(request(prompt, 6)));

    prompt[2] = 9;
    const Generation edited = generate(sequence, request(prompt, 6));
    EXPECT_EQ(edited.cached_tokens(), 2);
    EXPECT_EQ(output(edited), alone(request(prompt, 6)));
}

TEST_F(Generating, SampledOutputIsTheSameInABatch) {
    Sequence other = engine.new_sequence();
    std::vector<Generation> both{{engine, sequence, request(Tokens(19, 4), 12)}, {engine, other, request({5}, 3)}};
    while (both[0].status() == Status::Running) Generation::step(engine, both);
    EXPECT_EQ(output(both[0]), alone(request(Tokens(19, 4), 12)));
    EXPECT_EQ(output(both[1]), alone(request({5}, 3)));
}

TEST_F(Generating, OneThatCannotBeSampledFailsAlone) {
    Request hopeless = request({1}, 5);
    for (Token token = 0; token < engine.vocabulary(); ++token)
        hopeless.sampling.logit_bias.emplace_back(token, -HUGE_VALF);
    Sequence other = engine.new_sequence();
    std::vector<Generation> both{{engine, sequence, hopeless}, {engine, other, request({5}, 2)}};
    EXPECT_THROW(Generation::step(engine, both), Error);
    EXPECT_EQ(both[0].status(), Status::Failed);
    Generation::step(engine, both);
    EXPECT_EQ(output(both[1]), alone(request({5}, 2)));
}

TEST_F(Generating, ABadRequestLosesNothing) {
    generate(sequence, request({1, 2, 3}, 1));
    EXPECT_ERROR(generate(sequence, request(Tokens(41), 1)),
                 "41 tokens, but the context holds 40; shorten it or raise -c");
    EXPECT_ERROR(generate(sequence, request({37}, 1)), "token 37 is outside");
    EXPECT_ERROR(generate(sequence, request({-1}, 1)), "token -1 is outside");
    EXPECT_ERROR(generate(sequence, request({}, 1)), "empty");
    EXPECT_EQ(sequence.length(), 3);
}

TEST(Generation, StateThatCannotBeCutResumesFromSnapshots) {
    for (const std::string name : {"rwkv7", "mistral"}) {
        SCOPED_TRACE(name);
        EngineOptions options;
        options.sequences = 2;
        Engine engine(tiny(name), options);
        const auto generate = [&](Sequence& sequence, const Tokens& prompt) {
            Generation generation(engine, sequence, {prompt, 150, {}, {}});
            while (generation.status() == Status::Running) Generation::step(engine, {&generation, 1});
            return generation;
        };
        Sequence sequence = engine.new_sequence();
        const auto cached_for = [&](const Tokens& prompt) {
            const Generation generation = generate(sequence, prompt);
            Sequence fresh = engine.new_sequence();
            EXPECT_TRUE(std::ranges::equal(generation.output(), generate(fresh, prompt).output()));
            return generation.cached_tokens();
        };
        Tokens prompt(10, 3);
        EXPECT_EQ(cached_for(prompt), 0);
        EXPECT_EQ(cached_for(prompt), 9) << "asked again";
        // The reply is left out of the next prompt, as templates do with reasoning.
        prompt.resize(200, (sequence.tokens()[10] + 1) % engine.vocabulary());
        const int first_turn = cached_for(prompt);
        EXPECT_TRUE(first_turn == 9 || first_turn == 10) << first_turn;  // a window has the rest of its page too
        prompt[100] = (prompt[100] + 1) % engine.vocabulary();
        EXPECT_EQ(cached_for(prompt), 10);
        prompt[100] = (prompt[100] + 1) % engine.vocabulary();
        EXPECT_EQ(cached_for(prompt), 100) << "where the last prompt branched off";
    }
}

TEST(Engine, ARecurrentModelHasNoPagesAndRunsPastItsTrainingLength) {
    for (const std::string name : {"rwkv7", "arwkv7", "rwkv6", "rwkv6qwen2"}) {
        const Model model = tiny(name);
        EXPECT_TRUE(model.graph.caches.empty());
        EXPECT_EQ(Engine(model, {}).context(), 1 << 20);
    }
}

TEST(Engine, LearnedPositionsLimitTheContext) {
    EngineOptions options;
    options.context = 1000;
    EXPECT_EQ(Engine(tiny("llama"), options).context(), 1000);
    EXPECT_ERROR(Engine(tiny("gpt2"), options), "more than this model's 300 positions");
}

TEST(Model, SettingsThatItCannotHonourAreRefusedByName) {
    const auto with = [](const std::string& name, const std::string& key, const Metadata::Value& value) {
        Checkpoint checkpoint = Checkpoint::open("tests/data/models/" + name);
        checkpoint.settings.set(key, value);
        Model::trace(checkpoint);
    };
    EXPECT_ERROR(with("qwen2", "model_type", "jamba"),
                 "family 'jamba' is not supported; use a model of one of these: arctic");
    EXPECT_ERROR(with("qwen2", "rope_scaling.type", "dynamic"), "rope_scaling.type is 'dynamic'");
    EXPECT_ERROR(with("qwen2", "hidden_act", "xielu"), "hidden_act is 'xielu'");
    EXPECT_ERROR(with("qwen2", "partial_rotary_factor", 0.5), "partial_rotary_factor is not 1");
    EXPECT_ERROR(with("qwen2", "rope_parameters.rope_theta", 5.0), "rope_parameters.rope_theta contradicts rope_theta");
    EXPECT_ERROR(with("llama_yarn", "original_max_position_embeddings", int64_t{64}), "contradicts");
    EXPECT_ERROR(with("llama", "attention_bias", false), "k_proj.bias' that the llama family does not use");
    EXPECT_ERROR(with("llama", "num_hidden_layers", int64_t{1} << 24), "outside 1 to 4096");
    EXPECT_ERROR(with("qwen2", "num_key_value_heads", int64_t{3}), "does not divide the 4 heads");
    EXPECT_ERROR(with("qwen2", "num_hidden_layers", int64_t{1}), "'model.layers.1.input_layernorm.weight'");
    EXPECT_ERROR(with("qwen2", "num_hidden_layers", int64_t{3}), "lacks the tensor model.layers.2.");
    EXPECT_ERROR(with("qwen3", "tie_word_embeddings", false), "lacks the tensor lm_head.weight");
    EXPECT_ERROR(with("qwen3", "attention_bias", true), "q_proj.bias");
    EXPECT_ERROR(with("rwkv7", "head_dim", int64_t{7}), "does not divide the width");
    EXPECT_ERROR(with("rwkv6qwen2", "use_rope", true), "use_rope is true, and only false is supported");
    EXPECT_ERROR(with("arwkv7", "wkv_layers", std::vector<int64_t>{0}), "wkv_layers leaves some layers");
    EXPECT_ERROR(with("smallthinker", "rope_layout", std::vector<int64_t>{1}), "rope_layout should list");
    EXPECT_ERROR(with("smallthinker", "moe_num_active_primary_experts", int64_t{99}), "is 99, outside");
    EXPECT_ERROR(with("gemma3n", "num_kv_shared_layers", int64_t{7}), "no earlier layer of its kind");
    EXPECT_ERROR(with("gemma3n", "altup_active_idx", int64_t{3}), "is 3, outside 0 to 2");
    EXPECT_ERROR(with("gemma3n", "num_kv_shared_layers", int64_t{-1}), "is -1, outside 0 to");
    EXPECT_ERROR(with("gemma3n", "activation_sparsity_pattern", std::vector(8, 1.0)), "has 1, which is not");
    EXPECT_ERROR(with("rwkv6", "rescale_every", int64_t{-1}), "is -1, outside 0 to");
    EXPECT_ERROR(with("qwen2", "rope_scaling", "yarn"), "should be an object or null");
    EXPECT_ERROR(with("qwen2", "rms_norm_eps", 1e-300), "of ordinary size");
    EXPECT_ERROR(with("smallthinker", "moe_enable_early_router", false), "only true is supported");
    EXPECT_ERROR(with("smallthinker/model.gguf", "smallthinker.attention.sliding_window_pattern", int64_t{2}),
                 "only 4");
    EXPECT_ERROR(with("smallthinker/model.gguf", "smallthinker.rope.freq_base_swa", 3.0), "freq_base_swa is 3");
    EXPECT_ERROR(tiny("mllama/mmproj-split.gguf"), "pass this file with --mmproj");
    EXPECT_ERROR(with("mllama", "text_config.cross_attention_layers", int64_t{9}), "should name some of the layers");
    EXPECT_ERROR(with("mllama", "vision_config.intermediate_layers_indices", int64_t{9}), "names a layer 9");
    EXPECT_ERROR(with("deepseek_v3", "n_group", int64_t{4}), "n_group is 4, and 2 such equal groups of the 9 experts");
    EXPECT_ERROR(with("deepseek_v2_lite/model-old.gguf", "deepseek2.attention.key_length", int64_t{8}),
                 "no less than a whole head");
    EXPECT_ERROR(with("glm_dsa", "index_head_dim", int64_t{6}), "index_head_dim is less than the part that is turned");
    EXPECT_ERROR(with("qwen3_next", "linear_num_key_heads", int64_t{4}), "no multiple of the key heads");
    EXPECT_ERROR(with("mamba", "conv_kernel", int64_t{1}), "conv_kernel is 1");
    EXPECT_ERROR(with("llama4_chunks", "num_experts_per_tok", int64_t{2}), "only 1 is supported");
    EXPECT_ERROR(with("phi3_long", "rope_scaling.long_factor", 2.0), "should list 3 positive numbers");
    EXPECT_ERROR(with("falcon", "alibi", true), "alibi is true");
    EXPECT_ERROR(with("llama/model.gguf", "llama.rope.dimension_count", int64_t{13}), "rotates 13");
}

}  // namespace
}  // namespace quern
