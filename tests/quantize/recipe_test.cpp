// conformance/test_quantize.py holds every mix to llama-quantize's own choices.
#include "quantize/recipe.h"

#include "small_llama.h"
#include "support/errors.h"

namespace quern {
namespace {

using enum TensorType;
using test::recipe_for;
using testing::ElementsAre;

Checkpoint shapes_of(test::LlamaSizes sizes) {
    sizes.has_values = false;
    return test::small_llama(sizes);
}

TensorType type_of(const std::string& name, const Checkpoint& model, const Recipe& recipe) {
    return choose_types(model, recipe).at(name + ".weight").type;
}

/// The layers of a 16-layer model in which a matrix gets `type`.
std::vector<int> layers_with(TensorType type, const std::string& stem, const Recipe& recipe) {
    const auto choices = choose_types(shapes_of({.layers = 16}), recipe);
    std::vector<int> layers;
    for (int layer = 0; layer < 16; ++layer) {
        if (choices.at(fmt::format("blk.{}.{}.weight", layer, stem)).type == type) layers.push_back(layer);
    }
    return layers;
}

TEST(Mixes, AreFoundInAnyCaseAndByTheirShortNames) {
    EXPECT_EQ(Mix::find("q4_k")->name, "Q4_K_M");
    EXPECT_EQ(Mix::find("Q2_K")->name, "Q2_K");
    EXPECT_EQ(Mix::find("iq4_xs")->file_type, 30);
    for (const char* name : {"", "Q4", "Q4_K_L", "IQ1_S"}) EXPECT_EQ(Mix::find(name), nullptr) << name;
}

TEST(Recipe, GivesSomeLayersMoreBits) {
    for (const char* stem : {"attn_v", "ffn_down"})
        EXPECT_THAT(layers_with(Q6_K, stem, recipe_for("Q4_K_M")), ElementsAre(0, 1, 4, 7, 10, 13, 14, 15));
    EXPECT_THAT(layers_with(Q5_K, "attn_v", recipe_for("Q4_K_S")), ElementsAre(0, 1, 2, 3));

    Recipe recipe = recipe_for("Q4_0");
    EXPECT_THAT(layers_with(Q4_1, "ffn_down", recipe), ElementsAre());
    recipe.importance = std::make_shared<Importance>();
    EXPECT_THAT(layers_with(Q4_1, "ffn_down", recipe), ElementsAre(0, 1));
    recipe.pure = true;
    EXPECT_THAT(layers_with(Q4_1, "ffn_down", recipe), ElementsAre());
}

TEST(Recipe, ATiedEmbeddingIsTheHead) {
    const Checkpoint tied = shapes_of({.is_tied = true});
    Recipe recipe = recipe_for("Q4_0");
    EXPECT_EQ(type_of("token_embd", shapes_of({}), recipe), Q4_0);
    EXPECT_EQ(type_of("token_embd", tied, recipe), Q6_K);
    recipe.head_type = Q8_0;
    EXPECT_EQ(type_of("token_embd", tied, recipe), Q8_0);
    recipe.embedding_type = Q5_0;
    EXPECT_ERROR(choose_types(tied, recipe), "also its output");
    EXPECT_EQ(type_of("token_embd", shapes_of({}), recipe), Q5_0);
    EXPECT_EQ(type_of("output", shapes_of({}), recipe), Q8_0);
    recipe.leave_head = true;
    EXPECT_EQ(type_of("output", shapes_of({}), recipe), F32);
}

TEST(Recipe, RowsThatDoNotDivideGetSmallerBlocks) {
    const Checkpoint model = shapes_of({.width = 288, .hidden = 40});
    for (const auto& [mix, type] : {std::pair("Q6_K", Q8_0),
                                    {"Q5_K_S", Q5_1},
                                    {"Q4_K_S", Q5_0},
                                    {"Q2_K", Q4_0},
                                    {"IQ4_XS", IQ4_NL},
                                    {"Q4_1", Q4_1}}) {
        EXPECT_EQ(type_of("blk.0.ffn_up", model, recipe_for(mix)), type) << mix;
        EXPECT_EQ(type_of("blk.0.ffn_down", model, recipe_for(mix)), F16) << mix;
    }
}

TEST(Recipe, TheFirstMatchingOverrideHoldsAndEachMustBeUsed) {
    const Checkpoint model = shapes_of({});
    Recipe recipe = recipe_for("Q4_K_M");
    recipe.overrides = {{R"(blk\.\d*[05]\.ffn_up)", F16}, {"ffn_(up|gate)", Q8_0}};
    EXPECT_THAT(layers_with(F16, "ffn_up", recipe), ElementsAre(0, 5, 10, 15));
    EXPECT_EQ(layers_with(Q8_0, "ffn_up", recipe).size(), 12);
    for (const char* unused : {"ffn_gate", "attn_norm", "no_such"}) {
        Recipe longer = recipe;
        longer.overrides.push_back({unused, Q4_0});
        EXPECT_ERROR(choose_types(model, longer), unused);
    }
    recipe.overrides = {{"ffn_(", Q8_0}};
    EXPECT_ERROR(choose_types(model, recipe), "not a regular expression");
}

TEST(Recipe, SensitiveTensorsStayFloats) {
    const std::pair<const char*, const char*> in_f32[] = {
        {"gpt2", "position_embd"},         {"smallthinker", "blk.0.ffn_gate_inp"},
        {"rwkv6", "blk.0.time_mix_first"}, {"rwkv7", "blk.0.time_mix_lerp_fused"},
        {"rwkv7", "blk.0.time_mix_w1"},    {"gemma3n", "blk.0.altup_predict_coef"},
        {"mllama", "v.position_embd"},     {"llama", "output_norm"}};
    const std::pair<const char*, const char*> as_they_are[] = {
        {"rwkv7", "blk.0.time_mix_g2"}, {"gemma3n", "blk.0.laurel_l"}, {"mllama", "v.tile_position_embd"}};
    const auto open = [](const char* name) {
        return Checkpoint::open(fmt::format("tests/data/models/{}/model.gguf", name));
    };
    for (const auto& [family, name] : in_f32) {
        for (const char* mix : {"Q8_0", "BF16"}) EXPECT_EQ(type_of(name, open(family), recipe_for(mix)), F32) << name;
    }
    for (const auto& [family, name] : as_they_are) {
        Checkpoint model = open(family);
        model.tensors.at(fmt::format("{}.weight", name)).type = BF16;
        EXPECT_EQ(type_of(name, model, recipe_for("Q8_0")), BF16) << name;
        EXPECT_EQ(type_of(name, model, recipe_for("F32")), F32) << name;
    }
}

TEST(Recipe, RequantizingMustBeAskedFor) {
    Checkpoint model = shapes_of({});
    model.tensors.at("blk.0.attn_q.weight").type = Q8_0;
    EXPECT_EQ(type_of("blk.0.attn_q", model, recipe_for("Q8_0")), Q8_0);
    Recipe recipe = recipe_for("Q4_0");
    EXPECT_ERROR(choose_types(model, recipe), "'blk.0.attn_q.weight' is already quantized");
    recipe.allow_requantize = true;
    EXPECT_EQ(type_of("blk.0.attn_q", model, recipe), Q4_0);

    recipe.leave_head = true;
    model.tensors.at("output.weight").type = F8_E4M3_128;  // which no file can hold
    EXPECT_EQ(type_of("output", model, recipe), F32);
}

}  // namespace
}  // namespace quern
