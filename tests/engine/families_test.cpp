// The suite that every family passes. A case is a folder of tests/data/models, written by conformance/tiny_models.py.
#include <algorithm>
#include <map>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/reference/reference_backend.h"
#include "checkpoint/gguf.h"
#include "engine/engine.h"
#include "graph/passes.h"
#include "models/families.h"
#include "support/random_tensors.h"
#include "support/run_graph.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using test::Table;
using Tokens = std::span<const Token>;

constexpr std::string_view kCases = "tests/data/models";
constexpr double kTolerance = 1e-4;

/// The cases that have a file of this name.
std::vector<std::string> cases_with(std::string_view file) {
    std::vector<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator(kCases)) {
        if (fs::exists(entry.path() / file)) names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
}

EngineOptions options(int threads, int batch, TensorType kv_type, const std::string& instruction_set = "") {
    EngineOptions result;
    result.threads = threads;
    result.batch = batch;
    result.sequences = 3;
    result.kv_type = kv_type;
    result.instruction_set = instruction_set;
    return result;
}

Table logits_of(Engine& engine, Sequence& sequence, Tokens tokens, Engine::Logits wanted = Engine::Logits::All) {
    Table table;
    engine.run({{&sequence, tokens, wanted}},
               [&](size_t, int, std::span<const float> row) { table.emplace_back(row.begin(), row.end()); });
    return table;
}

Table logits_of(const Model& model, const EngineOptions& options, Tokens tokens) {
    Engine engine(model, options);
    Sequence sequence = engine.new_sequence();
    return logits_of(engine, sequence, tokens);
}

/// The sequence's logits when it shares its steps and interleaves its pages with two others.
Table logits_in_company(Engine& engine, Tokens tokens) {
    const std::vector<Token> others(tokens.rbegin(), tokens.rend());
    Sequence before = engine.new_sequence();
    Sequence own = engine.new_sequence();
    Sequence after = engine.new_sequence();
    Table table;
    for (size_t round = 0; table.size() < tokens.size(); ++round) {
        const auto next = [](const Sequence& sequence, Tokens all, size_t most) {
            return all.subspan(sequence.length(), std::min(most, all.size() - sequence.length()));
        };
        engine.run({{&before, next(before, others, 1), Engine::Logits::Last},
                    {&own, next(own, tokens, round % 3 == 0 ? 1 : 19), Engine::Logits::All},
                    {&after, next(after, others, 7), round % 2 == 0 ? Engine::Logits::None : Engine::Logits::All}},
                   [&](size_t input, int, std::span<const float> row) {
                       if (input == 1) table.emplace_back(row.begin(), row.end());
                   });
    }
    return table;
}

/// The promise of exactness: however a sequence is computed, its logits are the same bits.
void expect_exact(const Model& model, Tokens tokens, TensorType kv_type, const std::string& instruction_set = "") {
    const auto with = [&](int threads, int batch) { return options(threads, batch, kv_type, instruction_set); };
    const int length = static_cast<int>(tokens.size());
    const auto unfused =
        make_cpu_backend(prune_rows(model.graph), {{length, length}, length, kv_type}, {1, instruction_set});
    const Table whole = test::run_graph(*unfused, model.graph, tokens, tokens.size());
    ASSERT_EQ(test::worst_relative_error(whole, whole), 0) << "the logits are not finite";

    EXPECT_TRUE(test::same_bits(whole, logits_of(model, with(1, 512), tokens))) << "fused";
    EXPECT_TRUE(test::same_bits(whole, logits_of(model, with(2, 1), tokens))) << "token by token";
    EXPECT_TRUE(test::same_bits(whole, logits_of(model, with(3, 13), tokens))) << "in chunks";

    Engine engine(model, with(4, 512));
    EXPECT_TRUE(test::same_bits(whole, logits_in_company(engine, tokens))) << "in a batch";
    Sequence sequence = engine.new_sequence();
    EXPECT_TRUE(test::same_bits({whole.back()}, logits_of(engine, sequence, tokens, Engine::Logits::Last)))
        << "last row only";
    sequence.truncate(length - 9);
    logits_of(engine, sequence, tokens.first(8));
    sequence.truncate(length - 20);
    EXPECT_TRUE(test::same_bits({whole.end() - 20, whole.end()}, logits_of(engine, sequence, tokens.last(20))))
        << "rolled back";
}

class Family : public testing::TestWithParam<std::string> {
protected:
    Family() : folder(fs::path(kCases) / GetParam()), checkpoints{folder} {
        const GgufFile file = read_gguf(folder / "expected.gguf");
        for (const int64_t id : file.metadata.get<std::vector<int64_t>>("ids"))
            tokens.push_back(static_cast<Token>(id));
        const Tensor& logits = file.tensors.at("logits");
        const auto* row = reinterpret_cast<const float*>(logits.bytes.data());
        for (size_t i = 0; i < tokens.size(); ++i, row += logits.shape[1])
            expected.emplace_back(row, row + logits.shape[1]);
        if (fs::exists(folder / "model.gguf")) checkpoints.push_back(folder / "model.gguf");
    }

    fs::path folder;
    std::vector<fs::path> checkpoints;
    std::vector<Token> tokens;
    Table expected;
};

TEST_P(Family, MatchesItsReferenceAtEveryPosition) {
    for (const fs::path& path : checkpoints) {
        const Model model = Model::trace(Checkpoint::open(path));
        for (const std::string& instruction_set : cpu::available_kernels()) {
            const Table found = logits_of(model, options(2, 512, TensorType::F32, instruction_set), tokens);
            EXPECT_LT(test::worst_relative_error(found, expected), kTolerance) << path << ' ' << instruction_set;
        }
    }
}

TEST_P(Family, MeansTheSameAfterThePasses) {
    const Graph traced = Model::trace(Checkpoint::open(folder)).graph;
    const Tokens start = Tokens(tokens).first(24);
    const Table plain = test::run_graph(*make_reference_backend(traced, TensorType::F32), traced, start, 24);
    EXPECT_LT(test::worst_relative_error(plain, {expected.begin(), expected.begin() + 24}), kTolerance);
    EXPECT_TRUE(test::same_bits(
        plain, test::run_graph(*make_reference_backend(fuse(prune_rows(traced)), TensorType::F32), traced, start, 7)));
}

TEST_P(Family, IsExactOnFloatWeights) {
    expect_exact(Model::trace(Checkpoint::open(checkpoints.back())), tokens, TensorType::F16);
    expect_exact(Model::trace(Checkpoint::open(folder)), tokens, TensorType::F32, "portable");
}

class WideFamily : public Family {
protected:
    /// Random weights at sizes that every type divides. The matrices take `types` in turn.
    Model random_model(const std::vector<TensorType>& types) const {
        std::minstd_rand random;
        size_t matrices = 0;
        Checkpoint checkpoint;
        checkpoint.format = Checkpoint::Format::Safetensors;
        checkpoint.settings = Metadata::from_json_file(folder / "wide.json");
        checkpoint.make_tensor = [&](const std::string&, const Shape& shape) {
            if (shape.size() == 2)
                return test::random_matrix(types[matrices++ % types.size()], shape[0], shape[1], random);
            return test::tensor_of(shape, test::random_values(shape[0], random));
        };
        return Model::trace(checkpoint);
    }
};

TEST_P(WideFamily, IsExactOnEveryWeightType) {
    for (const TensorType type : test::every_type()) {
        SCOPED_TRACE(type_name(type));
        expect_exact(random_model({type}), Tokens(tokens).first(30), TensorType::F16);
    }
}

TEST_P(WideFamily, IsExactOnMixedTypesAcrossPagesAndSpans) {
    using enum TensorType;
    expect_exact(random_model({Q4_K, Q6_K, Q4_0, Q5_K, Q8_0}), tokens, F16);
}

TEST(Families, EachHasAWideCase) {
    std::map<std::string, int> cases;
    for (const std::string& name : cases_with("wide.json"))
        ++cases[Checkpoint::open_settings(fs::path(kCases) / name).family()];
    for (const models::Family& family : models::kFamilies)
        EXPECT_GT(cases[std::string(family.name.hf)], 0) << family.name.hf;
}

std::string case_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(Tiny, Family, testing::ValuesIn(cases_with("config.json")), case_name);
INSTANTIATE_TEST_SUITE_P(Tiny, WideFamily, testing::ValuesIn(cases_with("wide.json")), case_name);

}  // namespace
}  // namespace quern
