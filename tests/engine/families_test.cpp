// The suite that every family passes. A case is a folder of tests/data/models.
#include <numeric>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/reference/reference_backend.h"
#include "checkpoint/gguf.h"
#include "graph/passes.h"
#include "models/families.h"
#include "support/tiny_encoders.h"
#include "support/wide_models.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using test::cases_with;
using test::engine_options;
using test::logits_in_company;
using test::logits_of;
using test::logits_up_to;
using test::Prompt;
using test::reworded;
using test::same_bits;
using test::Table;

constexpr double kTolerance = 1e-4;
/// Past a span of attention, and past every window but one.
constexpr int kExactTokens = 270;

Table rows_of(const Table& table, int begin, int end) { return {table.begin() + begin, table.begin() + end}; }

/// A fork and its parent go different ways in the same steps, and either of them may come first.
void expect_exact_forks(Engine& engine, const Prompt& prompt, const Table& whole) {
    const Prompt other = reworded(engine, prompt);
    const int middle = prompt.size() / 2 + 1;
    Sequence parent = engine.new_sequence();
    logits_up_to(engine, parent, prompt, middle);
    for (const size_t own : {0, 1}) {
        std::array pair{parent.fork(), parent.fork()};
        if (own == 1) ASSERT_EQ(parent.truncate(0), 0);  // which leaves the two alone with their shared state
        std::vector<Engine::Input> inputs;
        for (size_t i = 0; i < 2; ++i)
            inputs.push_back((i == own ? prompt : other).next(engine, pair[i], 10, Engine::Logits::All));
        Table found;
        engine.run(inputs, [&](size_t input, int, std::span<const float> row) {
            if (input == own) found.emplace_back(row.begin(), row.end());
        });
        EXPECT_TRUE(same_bits(rows_of(whole, middle, middle + 10), found)) << "forked, as input " << own;
    }
}

/// The sequence takes a wrong turn, and goes back: to a snapshot, and to wherever it can without one.
void expect_exact_rollback(Engine& engine, const Prompt& prompt, const Table& whole) {
    const int length = prompt.size();
    const int third = length / 3;
    Sequence sequence = engine.new_sequence();
    logits_up_to(engine, sequence, prompt, third);
    sequence.snapshot();
    for (const int end : {length - 2, length - 1, length})
        logits_up_to(engine, sequence, reworded(engine, prompt), end);
    ASSERT_EQ(sequence.truncate(third), third);
    EXPECT_TRUE(same_bits(rows_of(whole, third, length), logits_up_to(engine, sequence, prompt, length))) << "restored";

    for (const int cut : {length - 9, length / 2, third - 1}) {
        const int kept = sequence.truncate(cut);
        ASSERT_TRUE(engine.needs_snapshots() ? kept <= cut : kept == cut) << kept;
        EXPECT_TRUE(same_bits(rows_of(whole, kept, cut + 5), logits_up_to(engine, sequence, prompt, cut + 5)))
            << "cut to " << cut;
    }
}

/// The promise of exactness: however a sequence is computed, its logits are the same bits.
void expect_exact(const Model& model, const Prompt& prompt, TensorType kv_type,
                  const std::string& instruction_set = "") {
    const auto with = [&](int threads, int batch) { return engine_options(threads, batch, kv_type, instruction_set); };
    const Table whole = logits_of(model, with(1, 512), prompt, [&](const Graph& traced, const Capacity& capacity) {
        return make_cpu_backend(prune_rows(traced), capacity, {1, instruction_set});
    });
    ASSERT_EQ(test::worst_relative_error(whole, whole), 0) << "the logits are not finite";

    EXPECT_TRUE(same_bits(whole, logits_of(model, with(1, 512), prompt))) << "fused";
    EXPECT_TRUE(same_bits(whole, logits_of(model, with(2, 1), prompt))) << "token by token";
    EXPECT_TRUE(same_bits(whole, logits_of(model, with(3, 13), prompt))) << "in chunks";

    Engine engine(model, with(4, 512));
    EXPECT_TRUE(same_bits(whole, logits_in_company(engine, prompt))) << "in a batch";
    expect_exact_forks(engine, prompt, whole);
    expect_exact_rollback(engine, prompt, whole);
    Sequence sequence = engine.new_sequence();
    EXPECT_TRUE(same_bits({whole.back()}, logits_up_to(engine, sequence, prompt, prompt.size(), Engine::Logits::Last)))
        << "last row only";
}

class Family : public testing::TestWithParam<std::string> {
protected:
    Family()
        : folder(test::case_path(GetParam())),
          reference(read_gguf(folder / "expected.gguf")),
          checkpoints(test::checkpoints_of(folder)) {}

    Prompt prompt_for(const Model& model, size_t most_tokens) const {
        return test::case_prompt(model, folder, most_tokens);
    }

    /// For logits from position 0 on. A long case keeps the expected logits of only some positions.
    double error_of(const Table& found) const {
        const Table expected = test::table_of(reference.tensors.at("logits"));
        std::vector<int64_t> positions(expected.size());
        std::iota(positions.begin(), positions.end(), 0);
        Table kept;
        for (const int64_t position : reference.metadata.find<std::vector<int64_t>>("positions").value_or(positions)) {
            if (position < std::ssize(found)) kept.push_back(found[position]);
        }
        return test::worst_relative_error(kept, rows_of(expected, 0, static_cast<int>(kept.size())));
    }

    fs::path folder;
    GgufFile reference;
    std::vector<fs::path> checkpoints;
};

TEST_P(Family, MatchesItsReferenceAtEveryPosition) {
    for (const fs::path& path : checkpoints) {
        const Model model = test::trace_case(path);
        for (const std::string& instruction_set : cpu::available_kernels()) {
            const Table found =
                logits_of(model, engine_options(2, 512, TensorType::F32, instruction_set), prompt_for(model, SIZE_MAX));
            ASSERT_EQ(found.size(), reference.metadata.get<std::vector<int64_t>>("ids").size());
            EXPECT_LT(error_of(found), kTolerance) << path << ' ' << instruction_set;
        }
    }
}

TEST_P(Family, MeansTheSameAfterThePasses) {
    const Model model = test::trace_case(folder);
    const Prompt start = prompt_for(model, 24);
    const Table plain = logits_of(model, engine_options(1, 24, TensorType::F32), start, make_reference_backend);
    EXPECT_LT(error_of(plain), kTolerance);
    const auto after_passes = [](const Graph& traced, const Capacity& capacity) {
        return make_reference_backend(fuse(prune_rows(traced)), capacity);
    };
    EXPECT_TRUE(same_bits(plain, logits_of(model, engine_options(1, 7, TensorType::F32), start, after_passes)));
}

TEST_P(Family, IsExactOnFloatWeights) {
    const Model last = test::trace_case(checkpoints.back());
    expect_exact(last, prompt_for(last, kExactTokens), TensorType::F16);
    const Model first = test::trace_case(folder);
    expect_exact(first, prompt_for(first, kExactTokens), TensorType::F32, "portable");
}

class WideFamily : public Family {
protected:
    void expect_exact_on(TensorType type) const {
        SCOPED_TRACE(type_name(type));
        const Model model = test::random_wide_model(folder, {type});
        expect_exact(model, prompt_for(model, 30), TensorType::F16);
    }
};

/// A family cannot tell one type's kernel from another's, so one family is enough to try them all.
class OneWideFamily : public WideFamily {};

TEST_P(OneWideFamily, IsExactOnEveryWeightType) {
    for (const TensorType type : test::every_type()) expect_exact_on(type);
}

TEST_P(WideFamily, IsExactOnFloatsShortBlocksLongBlocksAndRowHeaders) {
    using enum TensorType;
    for (const TensorType type : {BF16, Q8_0, Q4_K, IQ2_KS}) expect_exact_on(type);
}

TEST_P(WideFamily, IsExactOnMixedTypesAcrossPagesAndSpans) {
    using enum TensorType;
    const Model model = test::random_wide_model(folder, {Q4_K, Q6_K, Q4_0, Q5_K, Q8_0});
    expect_exact(model, prompt_for(model, kExactTokens), F16);
}

TEST(Families, EachHasAWideCase) {
    std::set<std::string> covered;
    for (const fs::path& among : {test::case_path(""), test::encoder_path("")}) {
        for (const std::string& name : cases_with("wide.json", among)) {
            const Checkpoint folder = Checkpoint::open_settings(among / name);
            covered.insert({folder.family(), folder.settings.find<std::string>("text_config.model_type").value_or("")});
        }
    }
    for (const models::Family& family : models::kFamilies) {
        for (const std::string& name : family.name.spellings(Checkpoint::Format::Safetensors))
            EXPECT_TRUE(covered.contains(name)) << name;
    }
}

std::string case_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(Tiny, Family, testing::ValuesIn(cases_with("config.json")), case_name);
INSTANTIATE_TEST_SUITE_P(Tiny, WideFamily, testing::ValuesIn(cases_with("wide.json")), case_name);
INSTANTIATE_TEST_SUITE_P(Tiny, OneWideFamily, testing::Values("llama3"), case_name);  // its embedding is tied

}  // namespace
}  // namespace quern
