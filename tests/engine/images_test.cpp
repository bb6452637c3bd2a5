// Images through the engine, on the tiny Llama 3.2 Vision.
#include "engine/generation.h"
#include "support/errors.h"
#include "support/tiny_models.h"

namespace quern {
namespace {

using test::Prompt;
using test::Table;

constexpr Token kImage = 37;

class Images : public testing::Test {
protected:
    static EngineOptions options() {
        EngineOptions result = test::engine_options(2, 64, TensorType::F16);
        result.images = 3;
        return result;
    }

    /// Each call decodes the file anew, so only its content can tell that two images are the same.
    SharedPatches image(int index) const { return test::case_image(model, test::case_path("mllama"), index); }

    Generation generate(Sequence& sequence, const Prompt& prompt) {
        Generation generation(engine, sequence, {prompt.tokens, 4, {}, {}, prompt.images});
        while (generation.status() == Generation::Status::Running) Generation::step(engine, {&generation, 1});
        return generation;
    }

    Model model = test::trace_case(test::case_path("mllama"));
    Engine engine{model, options()};
};

TEST_F(Images, OneBatchWithNoneOneAndTwoGivesEachTheBitsItGetsAlone) {
    const std::array<Prompt, 3> prompts{Prompt{{1, 2, 3, 4, 5, 6}},
                                        {{1, 2, kImage, 4, 5, 6, 7}, {image(3)}},
                                        {{kImage, 2, 3, kImage, 5}, {image(1), image(2)}}};
    std::array sequences{engine.new_sequence(), engine.new_sequence(), engine.new_sequence()};
    std::array<Table, 3> found;
    const auto keep = [&](size_t input, int, std::span<const float> row) {
        found[input].emplace_back(row.begin(), row.end());
    };
    const auto all_inputs = [&] {
        std::vector<Engine::Input> inputs;
        for (size_t i = 0; i < 3; ++i) inputs.push_back(prompts[i].next(engine, sequences[i], 99, Engine::Logits::All));
        return inputs;
    };
    const auto expect_as_alone = [&] {
        for (size_t i = 0; i < 3; ++i)
            EXPECT_TRUE(test::same_bits(found[i], test::logits_of(model, options(), prompts[i]))) << i;
    };
    engine.run(all_inputs(), keep);
    expect_as_alone();

    // Now that the images are known, every token is in the very same step.
    for (Sequence& sequence : sequences) ASSERT_EQ(sequence.truncate(0), 0);
    found = {};
    std::vector<Engine::Input> inputs = all_inputs();
    engine.step(inputs, keep);
    expect_as_alone();
    EXPECT_EQ(engine.images_computed(), 3);
}

TEST_F(Images, TextGoesOnWhileTheTowerWorks) {
    const Prompt looking{{1, kImage, 2}, {image(0)}};
    const Prompt talking{std::vector<Token>(200, 5)};
    std::array sequences{engine.new_sequence(), engine.new_sequence()};
    Table found;
    for (int steps = 1; sequences[0].length() < looking.size(); ++steps) {
        std::array inputs{looking.next(engine, sequences[0], 9, Engine::Logits::All),
                          talking.next(engine, sequences[1], 1, Engine::Logits::Last)};
        engine.step(inputs, [&](size_t input, int, std::span<const float> row) {
            if (input == 0) found.emplace_back(row.begin(), row.end());
        });
        ASSERT_EQ(sequences[1].length(), steps);
    }
    EXPECT_GT(sequences[1].length(), 10);
    EXPECT_TRUE(test::same_bits(found, test::logits_of(model, options(), looking)));
}

TEST_F(Images, AnAbandonedImageLeavesNoTrace) {
    Sequence sequence = engine.new_sequence();
    const Prompt first{{kImage, 2}, {image(0)}};
    std::array input{first.next(engine, sequence, 9, Engine::Logits::None)};
    for (int step = 0; step < 30; ++step) engine.step(input, {});
    ASSERT_EQ(sequence.length(), 0);
    for (const Prompt& prompt : {Prompt{{kImage, 2}, {image(1)}}, first}) {
        ASSERT_EQ(sequence.truncate(0), 0);
        EXPECT_TRUE(test::same_bits(test::logits_up_to(engine, sequence, prompt, 2),
                                    test::logits_of(model, options(), prompt)));
    }
}

TEST_F(Images, EachIsComputedOnceInAConversation) {
    Sequence sequence = engine.new_sequence();
    Prompt prompt{{1, 2, 3}};
    for (const int index : {0, 1, 0}) {
        prompt.tokens.insert(prompt.tokens.end(), {kImage, 7, 8});
        prompt.images.push_back(image(index));
        const int held = sequence.length();
        const Generation turn = generate(sequence, prompt);
        EXPECT_EQ(turn.cached_tokens(), held);
        Sequence fresh = engine.new_sequence();
        EXPECT_TRUE(std::ranges::equal(turn.output(), generate(fresh, prompt).output()));
        prompt.tokens.insert(prompt.tokens.end(), turn.output().begin(), turn.output().end());
    }
    EXPECT_EQ(engine.images_computed(), 2);
}

TEST_F(Images, ThoseAfterAChangedOneAreNotComputedAgain) {
    Sequence sequence = engine.new_sequence();
    const std::vector<Token> tokens{kImage, 1, kImage, 2, kImage, 3};
    generate(sequence, {tokens, {image(0), image(1), image(2)}});
    generate(sequence, {tokens, {image(3), image(1), image(2)}});
    EXPECT_EQ(engine.images_computed(), 4);
}

TEST_F(Images, TheLimitCountsThoseThatASequenceHolds) {
    const Prompt prompt{std::vector(4, kImage), std::vector(4, image(0))};
    Sequence sequence = engine.new_sequence();
    test::logits_up_to(engine, sequence, prompt, 3);
    EXPECT_ERROR(test::logits_up_to(engine, sequence, prompt, 4), "4 images, but there is room for 3");
    EXPECT_EQ(sequence.length(), 3);
}

TEST_F(Images, AnotherImageUnderTheSameTokenIsNotAPrefixHit) {
    Sequence sequence = engine.new_sequence();
    generate(sequence, {{1, 2, kImage, 4, 5}, {image(0)}});
    EXPECT_EQ(generate(sequence, {{1, 2, kImage, 4, 5}, {image(0)}}).cached_tokens(), 4);
    EXPECT_EQ(generate(sequence, {{1, 2, kImage, 4, 5}, {image(1)}}).cached_tokens(), 2);
}

TEST_F(Images, TextAloneNeedsNoTowerAndNoCrossLayer) {
    const Prompt text{{3, 1, 4, 1, 5, 9, 2, 6}};
    const std::filesystem::path split = test::case_path("mllama/model-split.gguf");
    const Model blind = Model::trace(Checkpoint::open(split));
    EXPECT_TRUE(test::same_bits(test::logits_of(blind, options(), text),
                                test::logits_of(test::trace_case(split), options(), text)));
    EXPECT_ERROR(blind.senses.require_vision(), "name that with --mmproj");
}

TEST_F(Images, BadRequestsAreRefusedAndLoseNothing) {
    Sequence sequence = engine.new_sequence();
    generate(sequence, {{1, kImage, 3}, {image(0)}});
    const int length = sequence.length();
    EXPECT_ERROR(generate(sequence, {{kImage, 2}}), "1 image tokens for 0 images");
    EXPECT_ERROR(generate(sequence, {{1, 2}, {image(0)}}), "0 image tokens for 1 images");
    EXPECT_ERROR(generate(sequence, {std::vector(4, kImage), std::vector(4, image(0))}),
                 "4 images, but there is room for 3");
    EXPECT_EQ(sequence.length(), length);

    const Engine text_only(test::trace_case(test::case_path("llama")), options());
    EXPECT_ERROR(text_only.check_input(0, std::array{1}, 1), "no vision tower");
}

TEST(Projector, MustBelongToAModelThatLacksOne) {
    const auto add = [](const std::string& model) {
        Checkpoint::open(test::case_path(model)).add_projector(test::case_path("mllama/mmproj-split.gguf"));
    };
    EXPECT_ERROR(add("mllama"), "leave out --mmproj");
    EXPECT_ERROR(add("mllama/model.gguf"), "both hold the tensor");
    EXPECT_ERROR(add("llama/model.gguf"), "is made for 'mllama', not 'llama'");
}

}  // namespace
}  // namespace quern
