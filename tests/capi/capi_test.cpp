// The C API, mostly through its C++ wrapper. What needs a tokenizer is in tests/cli/test_library.py.
#include <gmock/gmock.h>

#include <quern/quern.hpp>
#include <thread>

#include "base/files.h"
#include "base/signals.h"
#include "support/tiny_models.h"

namespace quern {
namespace {

using test::case_path;
using test::Table;
using Floats = std::vector<float>;

quern_model_options exact_options() {
    quern_model_options options{};
    options.threads = 1;
    options.chunk = 16;
    options.device = "cpu";
    options.kv_type = "f32";
    return options;
}

api::Model load(const std::string& name, quern_model_options options = exact_options()) {
    return api::Model(case_path(name), options);
}

Table table_of(const Floats& values, size_t width) {
    Table table;
    for (auto row = values.begin(); row != values.end(); row += static_cast<ptrdiff_t>(width))
        table.emplace_back(row, row + static_cast<ptrdiff_t>(width));
    return table;
}

/// A case's prompt, with its images.
api::Input prompt_of(const api::Model& model, const std::string& name, size_t length) {
    api::Input input{test::case_prompt(test::trace_case(case_path(name)), case_path(name), length).tokens};
    for (const Token token : input.tokens) {
        if (token != model.info().image_token) continue;
        input.images.push_back(
            model.decode_image(read_file(case_path(name) / fmt::format("image{}.png", input.images.size()))));
    }
    return input;
}

template <class Call>
std::pair<int, std::string> error_of(Call call) {
    try {
        call();
    } catch (const api::Error& error) {
        return {error.code(), error.what()};
    }
    return {0, "no error"};
}

#define EXPECT_API_ERROR(call, code, text) \
    EXPECT_THAT(error_of([&] { (void)(call); }), testing::Pair(code, testing::HasSubstr(text)))

class EachKindOfState : public testing::TestWithParam<std::string> {
protected:
    const api::Model model = load(GetParam());
    const api::Input prompt = prompt_of(model, GetParam(), 100);
    const api::Input more{{3, 1, 4, 1, 5}};
};

TEST_P(EachKindOfState, GivesTheReferencesLogits) {
    Table expected = test::table_of(read_gguf(case_path(GetParam()) / "expected.gguf").tensors.at("logits"));
    expected.resize(20);
    const Floats found = api::Sequence(model).evaluate(prompt_of(model, GetParam(), 20), QUERN_ALL_LOGITS);
    EXPECT_LT(test::worst_relative_error(table_of(found, model.info().vocabulary), expected), 1e-4);
}

TEST_P(EachKindOfState, AForkOrASavedSequenceGoesOnAlike) {
    const api::Sequence sequence(model);
    sequence.evaluate(prompt, QUERN_NO_OUTPUT);
    const std::string saved = sequence.save();
    const api::Sequence fork = sequence.fork();
    const Floats expected = sequence.evaluate(more, QUERN_ALL_LOGITS);
    EXPECT_EQ(fork.evaluate(more, QUERN_ALL_LOGITS), expected);
    for (const api::Model& owner : {model, load(GetParam())}) {
        const api::Sequence restored = api::Sequence::restore(owner, saved);
        EXPECT_EQ(restored.evaluate(more, QUERN_ALL_LOGITS), expected);
        EXPECT_EQ(restored.truncate(static_cast<int>(prompt.tokens.size())), prompt.tokens.size());
        EXPECT_EQ(restored.evaluate(more, QUERN_ALL_LOGITS), expected);
    }
    EXPECT_EQ(api::Sequence::restore(model, api::Sequence(model).save()).length(), 0);

    std::string damaged = saved;
    damaged[damaged.size() / 2] ^= 1;
    EXPECT_API_ERROR(api::Sequence::restore(model, damaged), QUERN_ERROR_FAILED, "damaged");
    EXPECT_API_ERROR(api::Sequence::restore(model, saved.substr(0, 20)), QUERN_ERROR_FAILED, "no saved state");
    EXPECT_API_ERROR(api::Sequence::restore(load("gpt2"), saved), QUERN_ERROR_FAILED, "another model");
}

TEST_P(EachKindOfState, ThreadsDoNotChangeEachOthersResults) {
    const Floats expected = api::Sequence(load(GetParam())).evaluate(api::Input{more.tokens});
    const Floats last = api::Sequence(model).evaluate(prompt);
    std::array<std::jthread, 4> threads;
    for (size_t i = 0; i < threads.size(); ++i) {
        threads[i] = std::jthread([&, i] {
            for (int round = 0; round < 3; ++round)
                EXPECT_EQ(api::Sequence(model).evaluate(i % 2 == 0 ? prompt : more), i % 2 == 0 ? last : expected);
        });
    }
}

INSTANTIATE_TEST_SUITE_P(, EachKindOfState,
                         testing::Values("llama", "mistral", "gemma3n", "rwkv7", "deepseek_v3", "qwen3_next", "mllama"),
                         [](const auto& info) { return info.param; });

/// Every later quern must restore this file, so never write it again.
TEST(SavedSequence, OfVersionOneIsRestored) {
    ::setenv("QUERN_ISA", "portable", 1);
    const api::Model model = load("qwen3_next");
    ::unsetenv("QUERN_ISA");
    const api::Input whole = prompt_of(model, "qwen3_next", 12);
    const api::Sequence restored = api::Sequence::restore(model, read_file("tests/data/saved_sequence/v1.bin"));
    const Table expected = test::table_of(read_gguf(case_path("qwen3_next") / "expected.gguf").tensors.at("logits"));
    EXPECT_LT(test::worst_relative_error({restored.evaluate({{whole.tokens.back()}})}, {expected[11]}), 1e-4);
}

TEST(Inputs, EmbeddingsGiveTheReferencesLogits) {
    const api::Model model = load("gemma3n");
    const GgufFile expected = read_gguf(case_path("gemma3n") / "expected.gguf");
    api::Input input{{}, {}, expected.tensors.at("embeddings").decode_all()};
    input.tokens = prompt_of(model, "gemma3n", input.embeddings.size() / model.info().embedding_width).tokens;
    EXPECT_LT(test::worst_relative_error(
                  table_of(api::Sequence(model).evaluate(input, QUERN_ALL_LOGITS), model.info().vocabulary),
                  test::table_of(expected.tensors.at("embedded_logits"))),
              1e-4);
    input.embeddings[3] = NAN;
    EXPECT_API_ERROR(api::Sequence(model).evaluate(input), QUERN_ERROR_ARGUMENT, "NaN");
}

/// What the tower gives for an image, as the first product that reads it sees it.
Floats tower_result(const Model& model, const SharedPatches& image) {
    Floats rows;
    std::string watched;
    EngineOptions options = test::engine_options(1, 16, TensorType::F32);
    options.watch_inputs = [&](const Tensor& matrix) -> InputWatcher {
        if (!watched.empty() || matrix.name.find("cross_attn.v_proj") == std::string::npos) return nullptr;
        watched = matrix.name;
        return [&](std::span<const float> row) { rows.insert(rows.end(), row.begin(), row.end()); };
    };
    test::logits_of(model, options, {{model.senses.vision->token}, {image}});
    return rows;
}

TEST(Inputs, AnImagesStateStandsForTheImage) {
    const api::Model seeing = load("mllama");
    api::Input prompt = prompt_of(seeing, "mllama", 40);
    const Floats expected = api::Sequence(seeing).evaluate(prompt, QUERN_ALL_LOGITS);

    quern_model_options options = exact_options();
    options.takes_image_state = 1;
    const api::Model blind = load("mllama", options);
    EXPECT_API_ERROR(api::Sequence(blind).evaluate(prompt), QUERN_ERROR_ARGUMENT, "another model");
    EXPECT_API_ERROR(blind.decode_image("x"), QUERN_ERROR_ARGUMENT, "only an image's state");
    EXPECT_LT(blind.info().weight_bytes, seeing.info().weight_bytes);
    const Model traced = test::trace_case(case_path("mllama"));
    ASSERT_GT(prompt.images.size(), 1);
    for (size_t i = 0; i < prompt.images.size(); ++i) {
        const Floats state = tower_result(traced, test::case_image(traced, case_path("mllama"), i));
        prompt.images[i] =
            blind.image_from_state(state.data(), static_cast<int>(state.size()) / blind.info().embedding_width);
    }
    EXPECT_EQ(api::Sequence(blind).evaluate(prompt, QUERN_ALL_LOGITS), expected);
}

TEST(Inputs, PixelsGiveWhatTheirFileDoes) {
    const api::Model model = load("mllama");
    const Image image = read_image(case_path("mllama") / "image0.png");
    const api::Tokens tokens{model.info().image_token, 2};
    EXPECT_EQ(
        api::Sequence(model).evaluate({tokens, {model.image_from_pixels(image.rgb.data(), image.width, image.height)}}),
        api::Sequence(model).evaluate({tokens, {model.decode_image(read_file(case_path("mllama") / "image0.png"))}}));
    EXPECT_API_ERROR(model.image_from_pixels(image.rgb.data(), -1, -1), QUERN_ERROR_ARGUMENT, "-1 by -1");
    EXPECT_API_ERROR(load("llama").decode_image("x"), QUERN_ERROR_FAILED, "cannot take images");
}

TEST(Adapters, EachSequenceHasItsOwnStrengths) {
    const std::array adapters{
        quern_adapter{sizeof(quern_adapter), "tests/data/adapters/peft_llama/lora0", QUERN_LORA, 1},
        quern_adapter{sizeof(quern_adapter), "tests/data/adapters/peft_llama/lora1", QUERN_LORA, -0.5F}};
    quern_model_options options = exact_options();
    options.adapters = adapters.data();
    options.adapter_count = adapters.size();
    const api::Model model = load("llama", options);
    const api::Input prompt = prompt_of(model, "llama", 30);
    const api::Sequence sequence(model);
    const Table expected =
        test::table_of(read_gguf("tests/data/adapters/peft_llama/expected.gguf").tensors.at("logits"));
    EXPECT_LT(test::worst_relative_error({sequence.evaluate(prompt)}, {expected.back()}), 1e-4);
    EXPECT_API_ERROR(api::Sequence::restore(load("llama"), sequence.save()), QUERN_ERROR_FAILED, "other adapters");
    sequence.set_strengths({0, 0});
    EXPECT_EQ(sequence.evaluate(prompt), api::Sequence(load("llama")).evaluate(prompt));
    EXPECT_API_ERROR(sequence.set_strengths({1}), QUERN_ERROR_ARGUMENT, "1 strengths for 2 adapters");
}

TEST(Loading, ReportsProgressAndCanBeCancelled) {
    std::vector<uint64_t> done;
    const api::Model model(case_path("llama"), exact_options(), [&](int32_t stage, uint64_t now, uint64_t /*total*/) {
        done.push_back(now);
        return stage == QUERN_LOADING;
    });
    EXPECT_GT(done.size(), 5);
    EXPECT_TRUE(std::ranges::is_sorted(done));
    EXPECT_EQ(done.back(), model.info().weight_bytes);
    EXPECT_API_ERROR(
        api::Model(case_path("llama"), exact_options(), [](int32_t, uint64_t now, uint64_t) { return now == 0; }),
        QUERN_ERROR_CANCELLED, "cancelled");
    EXPECT_THROW(api::Model(case_path("llama"), exact_options(), [](auto...) -> bool { throw std::domain_error(""); }),
                 std::domain_error);
}

TEST(Cancelling, HoldsEvenBeforeACallBegins) {
    const api::Canceller canceller;
    quern_model_options options = exact_options();
    options.canceller = canceller.handle();
    const api::Sequence sequence(load("llama", options));
    sequence.evaluate({{1, 2}}, QUERN_NO_OUTPUT, {canceller});
    canceller.cancel();
    EXPECT_API_ERROR(sequence.evaluate({{3}}, QUERN_NO_OUTPUT, {canceller}), QUERN_ERROR_CANCELLED, "cancelled");
    EXPECT_API_ERROR(load("llama", options), QUERN_ERROR_CANCELLED, "cancelled");
    sequence.evaluate({{4}});
    EXPECT_EQ(sequence.tokens(), (api::Tokens{1, 2, 4}));
}

/// A thread that had left the signal open would be ended by it, and the process with it.
TEST(Signals, AreLeftToTheCallersThreads) {
    quern_model_options options = exact_options();
    options.threads = 3;
    const api::Sequence sequence(load("llama", options));
    sequence.evaluate({api::Tokens(16, 1)});
    const DeferredSignals signals({SIGUSR1});
    ::kill(::getpid(), SIGUSR1);
    EXPECT_TRUE(signals.take());
}

TEST(Handles, ASequenceOutlivesItsModel) {
    const api::Sequence sequence(load("llama"));
    EXPECT_EQ(sequence.evaluate({{1, 2}}), api::Sequence(load("llama")).evaluate({{1, 2}}));
}

int code_of(quern_error* error) {
    const int code = quern_error_code(error);
    quern_error_free(error);
    return code;
}

TEST(Arguments, StructsGoByTheirSize) {
    struct Later {
        quern_model_options known = exact_options();
        uint64_t added = 0;
    } options;
    quern_model* model = nullptr;
    const auto try_to_load = [&] {
        return code_of(quern_model_load(case_path("llama").c_str(), &options.known, &model));
    };
    EXPECT_EQ(try_to_load(), QUERN_ERROR_ARGUMENT);
    options.known.size = sizeof options;
    options.added = 1;
    EXPECT_EQ(try_to_load(), QUERN_ERROR_ARGUMENT);
    EXPECT_EQ(model, nullptr);
    options.added = 0;
    EXPECT_EQ(try_to_load(), 0);
    quern_model_free(model);
}

TEST(Arguments, AnArrayOfStructsGoesByTheirSize) {
    struct Later {
        quern_adapter known{sizeof(Later), "tests/data/adapters/peft_llama/lora0", QUERN_LORA, 1};
        uint64_t added = 0;
    };
    std::array<Later, 2> adapters;
    quern_model_options options = exact_options();
    options.adapters = &adapters.front().known;
    options.adapter_count = adapters.size();
    EXPECT_EQ(load("llama", options).info().adapter_count, 2);
    adapters.back().added = 1;
    EXPECT_API_ERROR(load("llama", options), QUERN_ERROR_ARGUMENT, "sets a field");
    adapters.back().known.size = sizeof(quern_adapter);
    EXPECT_API_ERROR(load("llama", options), QUERN_ERROR_ARGUMENT, "differ");
}

TEST(Arguments, ThereIsRoomForAtMost1024Sequences) {
    quern_model_options options = exact_options();
    options.sequences = 1024;
    EXPECT_EQ(api::Sequence(load("llama", options)).evaluate({{1}}), api::Sequence(load("llama")).evaluate({{1}}));
    options.sequences = 1025;
    EXPECT_API_ERROR(load("llama", options), QUERN_ERROR_ARGUMENT, "from 0 to 1024");
}

TEST(Arguments, AStructHasAtMost4096Bytes) {
    const api::Model model = load("llama", exact_options());
    struct {
        quern_model_info known{};
        std::array<std::byte, 4096> later{};
    } info;
    info.known.size = 4096;
    EXPECT_EQ(code_of(quern_model_describe(model.handle(), &info.known)), 0);
    EXPECT_EQ(info.known.size, sizeof info.known);
    info.known.size = 4097;
    EXPECT_EQ(code_of(quern_model_describe(model.handle(), &info.known)), QUERN_ERROR_ARGUMENT);
}

/// Programs that were built against the first header count on these.
TEST(Arguments, TheFirstVersionsStructsKeepTheirFields) {
    EXPECT_EQ(offsetof(quern_model_options, takes_image_state), 120);
    EXPECT_EQ(offsetof(quern_adapter, strength), 20);
    EXPECT_EQ(offsetof(quern_call_options, canceller), 8);
    EXPECT_EQ(offsetof(quern_message, image_count), 32);
    EXPECT_EQ(offsetof(quern_model_info, can_rank), 44);
    EXPECT_EQ(offsetof(quern_input, image_count), 40);
    EXPECT_EQ(offsetof(quern_sampling, bias_count), 56);
    EXPECT_EQ(offsetof(quern_reply_options, canceller), 80);
    EXPECT_EQ(offsetof(quern_reply, output_tokens), 20);
    EXPECT_EQ(offsetof(quern_event, length), 24);
}

TEST(Arguments, WrongOnesAreErrorsAndChangeNothing) {
    quern_model_options options = exact_options();
    options.context = 64;
    options.sequences = 1;
    const api::Model model = load("llama", options);
    const api::Sequence sequence(model);
    const Token token = 1;
    const quern_input input{sizeof input, &token, 1, nullptr, nullptr, 0};
    float one = 0;
    for (quern_error* error :
         {quern_model_load(nullptr, nullptr, nullptr), quern_model_describe(model.handle(), nullptr),
          quern_sequence_new(nullptr, nullptr), quern_sequence_truncate(sequence.handle(), -1),
          quern_evaluate(sequence.handle(), nullptr, nullptr, QUERN_NO_OUTPUT, nullptr, 0),
          quern_evaluate(sequence.handle(), &input, nullptr, 9, nullptr, 0),
          quern_evaluate(sequence.handle(), &input, nullptr, QUERN_LAST_LOGITS, &one, 1),
          quern_generate(nullptr, &input, nullptr, nullptr), quern_sequence_save(sequence.handle(), nullptr, nullptr)})
        EXPECT_EQ(code_of(error), QUERN_ERROR_ARGUMENT);
    EXPECT_API_ERROR(sequence.evaluate({{-5}}), QUERN_ERROR_ARGUMENT, "outside the model's vocabulary");
    EXPECT_API_ERROR(sequence.evaluate({api::Tokens(65, 1)}), QUERN_ERROR_TOO_LONG, "holds 64");
    EXPECT_API_ERROR(model.tokenize("Hi"), QUERN_ERROR_FAILED, "no tokenizer");
    EXPECT_API_ERROR(api::Model("./absent.gguf"), QUERN_ERROR_FAILED, "absent.gguf");
    EXPECT_API_ERROR(api::Model("./caf\xE9.gguf"), QUERN_ERROR_FAILED, "caf?.gguf");
    EXPECT_THROW(model.embed({std::string("a\0b", 3)}), std::invalid_argument);
    EXPECT_EQ(sequence.length(), 0);

    std::vector<api::Sequence> others;
    EXPECT_API_ERROR(
        [&] {
            while (others.size() < 9) others.emplace_back(model).evaluate({{1}});
        }(),
        QUERN_ERROR_FULL, "state is full");
    EXPECT_API_ERROR(api::Sequence::restore(model, others.front().save()), QUERN_ERROR_FULL, "state is full");
    others.clear();
    EXPECT_EQ(sequence.evaluate({{1}}).size(), model.info().vocabulary);
}

TEST(Faults, OfOurOwnDoNotEndTheProcess) { EXPECT_THROW(QUERN_ASSERT(quern_version() == nullptr), std::logic_error); }

}  // namespace
}  // namespace quern
