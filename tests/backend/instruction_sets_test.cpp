// Which instruction sets are chosen, and that their quantized products all have the same bits.
#include <fmt/format.h>

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "graph/passes.h"
#include "graph/trace.h"
#include "quant/stored_block.h"
#include "support/random_tensors.h"
#include "support/run_graph.h"

namespace quern {
namespace {

/// Under emulation, the processor is known. This also keeps a set from dropping out of those tests unnoticed.
TEST(InstructionSets, AreThoseOfTheProcessor) {
    const std::string found = fmt::format("{}", fmt::join(cpu::available_kernels(), ","));
    const char* expected = std::getenv("EXPECTED_INSTRUCTION_SETS");
    if (expected == nullptr) GTEST_SKIP() << "only " << found << " are tested here; `./dev emulate` tests the others";
    EXPECT_EQ(found, expected);
}

struct RoundedBlock {
    float step;
    std::vector<int> codes;
};

RoundedBlock round_to_int8(std::span<const float> x) {
    float range = 0;
    for (const float value : x) range = std::max(range, std::abs(value));
    RoundedBlock block{range / 127, {}};
    for (const float value : x) block.codes.push_back(static_cast<int>(std::nearbyint(value * (127 / range))));
    return block;
}

/// The weights that share a step, as whole numbers.
struct Part {
    float step;
    float min_step = 0;
    std::vector<int> levels{};
    std::vector<int> mins{};
};

template <class Format>
Part read_part(StoredBlock<Format::kLayout> block, int first, int count) {
    constexpr format::Coding kCoding = Format::kCoding;
    Part part{};
    if constexpr (kCoding.group_steps) {
        part.step = Format::step(block, first / kCoding.group);
    } else {
        part.step = Format::step(block);
    }
    if constexpr (requires { Format::kGain; }) part.step *= Format::kGain;
    if constexpr (kCoding.has_mins) part.min_step = Format::min_step(block);
    for (int i = first; i < first + count; ++i) {
        const int group = i / kCoding.group;
        int scale = 1;
        int min = 1;
        if constexpr (requires { Format::scale(block, group); }) {
            scale = static_cast<int8_t>(Format::scale(block, group));
        } else if constexpr (kCoding.has_scales()) {
            scale = static_cast<int8_t>(byte_of(Format::scales(block, group / 4), group));
            if constexpr (kCoding.has_mins) min = byte_of(Format::mins(block, group / 4), group);
        }
        part.levels.push_back(scale * (byte_of(codes_of<Format>(block, i / 4), i) - kCoding.zero));
        if (kCoding.has_mins) part.mins.push_back(min);
    }
    return part;
}

class ProductBits : public testing::TestWithParam<std::string> {
protected:
    static constexpr int kTokens = 35;
    /// The first gives tasks of two strips, and the second of whole bands. Each leaves a lone and short strip.
    static constexpr int kFewRows = cpu::kBandRows + 1;
    static constexpr int kManyRows = 4 * cpu::kBandRows + 1;

    /// The portable kernels round twice.
    static float fma(float a, float b, float c) { return GetParam() == "portable" ? a * b + c : std::fma(a, b, c); }

    /// Exact sums of integers, and then these roundings and no others.
    static float add_part(float sum, const Part& part, const int* codes, float step) {
        const auto times_codes = [&](const std::vector<int>& factors) {
            return static_cast<float>(std::inner_product(factors.begin(), factors.end(), codes, 0));
        };
        float product = times_codes(part.levels) * part.step;
        if (!part.mins.empty()) product = fma(times_codes(part.mins), -part.min_step, product);
        return fma(product, step, sum);
    }

    template <class Format>
    static test::Table by_the_formula(const Tensor& matrix, std::span<const float> x, int rows, int columns) {
        constexpr int kBlock = Format::kCoding.weights;
        constexpr int kPart = Format::kCoding.group_steps ? Format::kCoding.group : kBlock;
        test::Table sums(kTokens, std::vector<float>(rows));
        for (int block = 0; block < columns / kBlock; ++block) {
            std::vector<RoundedBlock> rounded;
            for (int token = 0; token < kTokens; ++token)
                rounded.push_back(round_to_int8(x.subspan(token * columns + block * kBlock, kBlock)));
            for (int row = 0; row < rows; ++row) {
                const std::byte* start = &matrix.bytes[row * row_bytes(Format::kType, columns)];
                const std::byte* bytes = start + Format::kLayout.header_bytes + block * Format::kLayout.bytes();
                for (int first = 0; first < kBlock; first += kPart) {
                    const Part part = read_part<Format>({{}, bytes, start}, first, kPart);
                    for (int token = 0; token < kTokens; ++token) {
                        float& sum = sums[token][row];
                        sum = add_part(sum, part, &rounded[token].codes[first], rounded[token].step);
                    }
                }
            }
        }
        return sums;
    }

    static void check(const Matrix& matrix, const std::vector<float>& x, const test::Table& expected) {
        Graph graph;
        const Matrix inputs = make_matrix(Tensor::of_floats({kTokens, std::ssize(x) / kTokens}, x));
        graph.output = project(lookup(graph, {inputs}), {matrix, nullptr}).node;
        const auto backend =
            make_cpu_backend(prune_rows(graph), test::capacity_for(graph, kTokens, TensorType::F32), {1, GetParam()});
        std::vector<Token> tokens(kTokens);
        std::iota(tokens.begin(), tokens.end(), 0);
        // With what each leaves over, these reach every size of tile in every kernel.
        for (const size_t chunk : {4, 7, 11, 13, 18, 23, kTokens - 1, kTokens}) {
            EXPECT_TRUE(test::same_bits(test::run_graph(*backend, graph, tokens, chunk), expected))
                << type_name(matrix->type) << ", " << chunk << " tokens at a time";
        }
    }
};

TEST_P(ProductBits, FollowOneFormula) {
    std::minstd_rand random;
    format::for_each([&]<class Format>(Format) {
        if constexpr (format::Quantized<Format>) {
            const int columns = cpu::kPanelColumns + Format::kCoding.weights;
            // Emulation is too slow for many rows of every type.
            const int rows =
                Format::kType == TensorType::Q4_0 || Format::kType == TensorType::Q4_K ? kManyRows : kFewRows;
            const Matrix matrix = make_matrix(test::random_matrix(Format::kType, rows, columns, random));
            const std::vector<float> x = test::random_values(kTokens * columns, random);
            check(matrix, x, by_the_formula<Format>(*matrix, x, rows, columns));
        }
    });
}

TEST_P(ProductBits, OfFloatsAreSummedPanelByPanel) {
    constexpr int kColumns = cpu::kPanelColumns + 11;
    std::minstd_rand random;
    const std::vector<float> x = test::random_values(kTokens * kColumns, random);
    std::vector<float> weights(kColumns);
    const auto panel = [&](int token, int first, int end) {
        float sum = 0;
        for (int column = first; column < end; ++column) sum = fma(weights[column], x[token * kColumns + column], sum);
        return sum;
    };
    for (const TensorType type : {TensorType::F32, TensorType::F16, TensorType::BF16}) {
        const Matrix matrix = make_matrix(test::random_matrix(type, kManyRows, kColumns, random));
        test::Table sums(kTokens, std::vector<float>(kManyRows));
        for (int row = 0; row < kManyRows; ++row) {
            matrix->decode_row(row, weights);
            for (int token = 0; token < kTokens; ++token)
                sums[token][row] = panel(token, 0, cpu::kPanelColumns) + panel(token, cpu::kPanelColumns, kColumns);
        }
        check(matrix, x, sums);
    }
}

INSTANTIATE_TEST_SUITE_P(Cpu, ProductBits, testing::ValuesIn(cpu::available_kernels()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace quern
