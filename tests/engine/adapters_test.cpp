// LoRA and control vectors. conformance/make_adapter_fixtures.py writes the cases in tests/data/adapters.
#include <random>

#include "adapters/control_vector.h"
#include "adapters/lora.h"
#include "backend/reference/reference_backend.h"
#include "checkpoint/made_rows.h"
#include "engine/generation.h"
#include "support/errors.h"
#include "support/random_tensors.h"
#include "support/thread_ranks.h"
#include "support/tiny_models.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using test::Table;

constexpr int kTokens = 30;
constexpr double kTolerance = 1e-4;

EngineOptions options(int threads = 1, int batch = 512) {
    return test::engine_options(threads, batch, TensorType::F32);
}

Table logits(const Model& model, const fs::path& folder, const Engine::MakeBackend& make_backend = {}) {
    return test::logits_of(model, options(), test::case_prompt(model, folder, kTokens), make_backend);
}

/// A case is named KIND_MODEL.
struct Case {
    explicit Case(const std::string& name)
        : folder("tests/data/adapters/" + name), base(test::case_path(name.substr(name.find('_') + 1))) {}

    Model adapted(const fs::path& checkpoint) const {
        Model model = test::trace_case(checkpoint);
        if (fs::exists(folder / "lora0")) add_adapter(model, read_lora(folder / "lora0", model), 1);
        if (fs::exists(folder / "lora1")) add_adapter(model, read_lora(folder / "lora1", model), -0.5F);
        if (fs::exists(folder / "control.gguf"))
            add_adapter(model, read_control_vector(folder / "control.gguf", model, {1, 2}), 0.75F);
        return model;
    }

    fs::path folder;
    fs::path base;
};

std::vector<std::string> case_names() {
    std::vector<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator("tests/data/adapters"))
        names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
}

class Adapted : public testing::TestWithParam<std::string> {
protected:
    const Case own{GetParam()};
};

TEST_P(Adapted, MatchesTheReferenceOnEitherFormat) {
    const Table expected = test::table_of(read_gguf(own.folder / "expected.gguf").tensors.at("logits"));
    EXPECT_GT(test::worst_relative_error(logits(test::trace_case(own.base), own.base), expected), 0.02);
    for (const fs::path& checkpoint : {own.base, own.base / "model.gguf"}) {
        const double error = test::worst_relative_error(logits(own.adapted(checkpoint), own.base), expected);
        RecordProperty(checkpoint.filename(), fmt::format("{:.1e}", error));
        EXPECT_LT(error, kTolerance) << checkpoint;
    }
    EXPECT_LT(test::worst_relative_error(logits(own.adapted(own.base), own.base, make_reference_backend), expected),
              kTolerance);
}

TEST_P(Adapted, EachSequenceOfABatchHasItsOwnStrengths) {
    Model model = own.adapted(own.base);
    const test::Prompt prompt = test::case_prompt(model, own.base, kTokens);
    const std::array choices{model.strengths, std::vector(model.strengths.size(), 0.0F),
                             std::vector(model.strengths.size(), 0.3F)};

    Engine engine(model, options(3, 17));
    std::array sequences{engine.new_sequence(), engine.new_sequence(), engine.new_sequence()};
    for (size_t i = 0; i < 3; ++i) sequences[i].set_strengths(choices[i]);
    std::array<Table, 3> found;
    while (sequences[0].length() < kTokens) {
        std::vector<Engine::Input> inputs;
        for (Sequence& sequence : sequences) inputs.push_back(prompt.next(engine, sequence, 5, Engine::Logits::All));
        engine.run(inputs, [&](size_t input, int, std::span<const float> row) {
            found[input].emplace_back(row.begin(), row.end());
        });
    }
    EXPECT_TRUE(test::same_bits(found[0], logits(model, own.base)));
    EXPECT_TRUE(test::same_bits(found[1], logits(test::trace_case(own.base), own.base)));
    model.strengths = choices[2];
    EXPECT_TRUE(test::same_bits(found[2], logits(model, own.base)));
}

INSTANTIATE_TEST_SUITE_P(, Adapted, testing::ValuesIn(case_names()), [](const auto& info) { return info.param; });

/// Adds scale * up * down to each matrix of a stack.
Tensor merged(const Tensor& stack, const LoraFile::Pair& pair) {
    std::vector<float> values = stack.decode_all();
    const std::vector<float> down = pair.down->decode_all();
    const std::vector<float> up = pair.up->decode_all();
    const int64_t rank = pair.up->columns();
    const int64_t columns = stack.columns();
    const int64_t rows = stack.rows() / (pair.down->rows() / rank);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
        const int64_t row = i / columns;
        for (int64_t r = 0; r < rank; ++r)
            values[i] += pair.scale * up[row * rank + r] * down[(row / rows * rank + r) * columns + i % columns];
    }
    Tensor result = Tensor::of_floats(stack.shape, values);
    result.name = stack.name;
    return result;
}

/// A random pair for every matrix that the model multiplies by and the format can name. They are merged into `base`.
LoraFile merge_random_adapter(Checkpoint& base) {
    constexpr int64_t kRank = 2;
    const std::map<MatrixUse, Shape> uses = matrix_uses(Model::trace(base).graph);
    LoraFile file{"adapter", base.format, {}, {}};
    std::minstd_rand random;
    const auto matrix = [&](int64_t rows, int64_t columns) {
        return Tensor::of_floats({rows, columns}, test::random_values(rows * columns, random, 0.2F));
    };
    for (auto& [name, tensor] : base.tensors) {
        const auto use = uses.find({name, 0, false});
        // Merging into a tied embedding would change its other use too. RWKV-6's stack has no one order.
        if (use == uses.end() || uses.contains({name, 0, true}) || !name.ends_with(".weight") ||
            tensor.shape.size() > 3 || (name.ends_with("time_mix_w2.weight") && tensor.shape.size() == 3))
            continue;
        const LoraFile::Pair pair{matrix(tensor.rows() / use->second[0] * kRank, tensor.columns()),
                                  matrix(tensor.rows(), kRank), 0.5F};
        file.pairs[name] = pair;
        tensor = merged(tensor, pair);
    }
    return file;
}

class EveryLinearLayer : public testing::TestWithParam<std::string> {};

TEST_P(EveryLinearLayer, GivesWhatMergedWeightsDo) {
    const fs::path folder = test::case_path(GetParam());
    for (const fs::path& source : {folder, folder / "model.gguf"}) {
        if (source == folder && GetParam() == "gpt2") continue;  // stored transposed, and PEFT's own case covers it
        if (source == folder && GetParam().starts_with("bitnet"))
            continue;  // whose merged weights would be rounded at load
        Checkpoint checkpoint = Checkpoint::open(source);
        const LoraFile file = merge_random_adapter(checkpoint);
        const Table expected = logits(Model::trace(checkpoint), folder);
        for (const fs::path& target : {folder, folder / "model.gguf"}) {
            Model model = test::trace_case(target);
            if (GetParam() == "qwen3_next" && target != source) {
                // GGUF splits one of the folder's matrices in two.
                EXPECT_ERROR(fit_lora(file, model), "has no counterpart");
                continue;
            }
            add_adapter(model, fit_lora(file, model), 1);
            EXPECT_LT(test::worst_relative_error(logits(model, folder), expected), kTolerance)
                << source << " on " << target;
        }
    }
}

TEST_P(EveryLinearLayer, KeepsItsAdapterOnSeveralRanks) {
    const fs::path folder = test::case_path(GetParam());
    Checkpoint checkpoint = Checkpoint::open(folder / "model.gguf");
    Model model = Model::trace(checkpoint);
    add_adapter(model, fit_lora(merge_random_adapter(checkpoint), model), 0.5F);
    const Table expected = logits(model, folder);
    for (const mpi::Split split : {mpi::Split::Layer, mpi::Split::Tensor}) {
        test::ThreadRanks ranks(model, split, {1, 1, 1});
        const Table found = test::logits_of(model, ranks.with(options()), test::case_prompt(model, folder, kTokens));
        EXPECT_LE(test::worst_relative_error(found, expected), split == mpi::Split::Layer ? 0 : kTolerance);
    }
}

INSTANTIATE_TEST_SUITE_P(, EveryLinearLayer, testing::ValuesIn(test::cases_with("model.gguf")),
                         [](const auto& info) { return info.param; });

TEST(StackedExperts, TakeAnAdapterThatWasMadeForSeparateOnes) {
    const fs::path folder = test::case_path("qwen3_moe_options");
    Checkpoint apart = Checkpoint::open(folder);
    for (const auto& [name, stack] : std::exchange(apart.tensors, {})) {
        if (stack.shape.size() < 3) {
            apart.tensors[name] = stack;
            continue;
        }
        const auto kinds = name.ends_with("down_proj") ? std::vector{"down"} : std::vector{"gate", "up"};
        const int64_t rows = stack.shape[1] / std::ssize(kinds);
        for (int64_t i = 0; i * rows < stack.rows(); ++i) {
            Tensor matrix = some_rows(stack, i * rows, rows);
            matrix.name = fmt::format("{}.{}.{}_proj.weight", name.substr(0, name.rfind('.')), i / std::ssize(kinds),
                                      kinds[i % kinds.size()]);
            apart.tensors[matrix.name] = matrix;
        }
    }
    const LoraFile file = merge_random_adapter(apart);
    Model model = test::trace_case(folder);
    add_adapter(model, fit_lora(file, model), 1);
    EXPECT_LT(test::worst_relative_error(logits(model, folder), logits(Model::trace(apart), folder)), kTolerance);
}

TEST(AdaptedRequests, ReuseStateOnlyAtTheSameStrengths) {
    const Case own("peft_llama");
    Engine engine(own.adapted(own.base), options());
    Sequence sequence = engine.new_sequence();
    const auto cached_with = [&](std::optional<std::vector<float>> strengths) {
        Generation generation(engine, sequence, {{1, 2, 3, 4}, 1, {}, {}, {}, std::move(strengths)});
        Generation::step(engine, {&generation, 1});
        return generation.cached_tokens();
    };
    EXPECT_EQ(cached_with(std::nullopt), 0);
    EXPECT_EQ(cached_with({{1, -0.5F}}), 3);
    EXPECT_ERROR(cached_with({{1.0F}}), "1 strengths for 2 adapters");
    EXPECT_ERROR(cached_with({{1, NAN}}), "NaN");
    EXPECT_EQ(sequence.length(), 4);
    EXPECT_EQ(cached_with({{1, 0}}), 0);
}

TEST(AdaptedRequests, ShareAnImageUnlessAnAdapterChangesIt) {
    const Case own("peft_mllama");
    Model model = own.adapted(own.base);
    add_adapter(model, {{}, {{1, std::vector(model.embedding_width, 0.1F)}}}, 1);
    const test::Prompt prompt = test::case_prompt(model, own.base, 10);
    Engine engine(model, options());
    Sequence sequence = engine.new_sequence();
    const auto images_computed_after = [&](std::vector<float> strengths) {
        sequence.set_strengths(strengths);
        test::logits_up_to(engine, sequence, prompt, prompt.size());
        return engine.images_computed();
    };
    EXPECT_EQ(images_computed_after({1, 1}), 1);
    EXPECT_EQ(images_computed_after({1, 0}), 1);
    EXPECT_EQ(images_computed_after({0, 0}), 2);
}

}  // namespace
}  // namespace quern
