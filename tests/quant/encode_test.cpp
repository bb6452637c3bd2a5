// Encoding, judged through `decode`, which tests/checkpoint/decode_test.cpp holds to the gguf package.
#include "quant/encode.h"

#include <cmath>
#include <limits>
#include <random>

#include "quant/decode.h"
#include "quant/search/search.h"
#include "support/errors.h"

namespace quern {
namespace {

struct ReferenceErrors {
    TensorType type;
    double gaussian;
    double student;
    double cauchy;
    double weighted_student;
};

/// llama.cpp b9222's relative errors, as conformance/quantization_errors.py prints them.
constexpr ReferenceErrors kQuantized[] = {
    {TensorType::Q4_0, 0.08428, 0.1256, 0.02286, 0.1118},       {TensorType::Q4_1, 0.07727, 0.1037, 0.06206, 0.07124},
    {TensorType::Q5_0, 0.04193, 0.06617, 0.01989, 0.05865},     {TensorType::Q5_1, 0.03735, 0.0485, 0.04434, 0.03583},
    {TensorType::Q8_0, 0.005249, 0.008768, 0.003886, 0.008355}, {TensorType::Q2_K, 0.2929, 0.3393, 0.1015, 0.2447},
    {TensorType::Q3_K, 0.1488, 0.1823, 0.03346, 0.1559},        {TensorType::Q4_K, 0.07027, 0.09045, 0.02723, 0.07489},
    {TensorType::Q5_K, 0.03573, 0.04747, 0.02174, 0.04104},     {TensorType::Q6_K, 0.01745, 0.02641, 0.01194, 0.02252},
    {TensorType::IQ4_NL, 0.07548, 0.101, 0.05178, 0.08605},     {TensorType::IQ4_XS, 0.07607, 0.102, 0.05452, 0.08795},
    {TensorType::TQ2_0, 0.798, 0.7618, 0.1049, 0.7358},
};
constexpr TensorType kFloats[] = {TensorType::F32, TensorType::F16, TensorType::BF16};

/// Student's t, which is Gaussian for 0 degrees here, and Cauchy for 1. The script above makes the same values.
std::vector<float> student_values(int degrees, size_t count = 1 << 16) {
    std::minstd_rand random;
    const auto bell = [&] {
        double total = 0;
        for (int i = 0; i < 12; ++i) total += static_cast<double>(random());
        return total / 0x1p31 - 6;
    };
    std::vector<float> values(count);
    for (float& value : values) {
        const double draw = bell();
        double squares = 0;
        for (int i = 0; i < degrees; ++i) squares += std::pow(bell(), 2);
        value = static_cast<float>(0.02 * draw / (degrees > 0 ? std::sqrt(squares / degrees) : 1));
    }
    return values;
}

std::vector<float> changed(std::vector<float> values, float factor, float offset = 0) {
    for (float& value : values) value = value * factor + offset;
    return values;
}

/// The script above has the same.
std::vector<float> uneven_weights(size_t count) {
    constexpr std::array kCycle{1.0F, 0.5F, 2.0F, 1.0F, 0.25F, 4.0F, 1.0F, 0.5F, 1.0F, 16.0F, 0.125F};
    std::vector<float> weights(count);
    for (size_t i = 0; i < count; ++i) weights[i] = kCycle[i % kCycle.size()];
    return weights;
}

std::vector<std::byte> encoded(TensorType type, std::span<const float> values, std::span<const float> weights = {}) {
    std::vector<std::byte> blocks(row_bytes(type, std::ssize(values)));
    encode(type, values, blocks.data(), weights);
    return blocks;
}

std::vector<float> round_trip(TensorType type, std::vector<float> values, std::span<const float> weights = {}) {
    decode(type, encoded(type, values, weights).data(), values);
    return values;
}

double relative_error(TensorType type, const std::vector<float>& values, std::span<const float> weights = {}) {
    double misses = 0;
    double sizes = 0;
    for (size_t i = 0; const double found : round_trip(type, values, weights)) {
        const double weight = weights.empty() ? 1 : weights[i];
        misses += weight * std::pow(found - values[i], 2);
        sizes += weight * std::pow(double{values[i++]}, 2);
    }
    return std::sqrt(misses / sizes);
}

class Quantize : public testing::TestWithParam<ReferenceErrors> {
protected:
    TensorType type = GetParam().type;
};

INSTANTIATE_TEST_SUITE_P(EachType, Quantize, testing::ValuesIn(kQuantized),
                         [](const auto& info) { return type_name(info.param.type); });

TEST_P(Quantize, ErrorIsNoMoreThanLlamaCpps) {
    EXPECT_LE(relative_error(type, student_values(0)), GetParam().gaussian);
    EXPECT_LE(relative_error(type, student_values(3)), GetParam().student);
    EXPECT_LE(relative_error(type, student_values(1)), GetParam().cauchy);
    const std::vector<float> values = student_values(3);
    EXPECT_LE(relative_error(type, values, uneven_weights(values.size())), GetParam().weighted_student);
}

TEST_P(Quantize, EveryVectorWidthFindsTheSameFields) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "this processor runs only the portable search";
    const std::vector<float> values = student_values(3, 64 * format::kSearchValues);
    const std::vector<float> weights = uneven_weights(values.size());
    for (size_t first = 0; first < values.size(); first += format::kSearchValues) {
        ASSERT_TRUE(format::portable_search(type)(&values[first], &weights[first]) ==
                    format::avx2_search(type)(&values[first], &weights[first]))
            << first;
    }
#else
    GTEST_SKIP() << "this processor runs only the portable search";
#endif
}

TEST_P(Quantize, ValuesOfOneSignFitAtLeastAsWell) {
    for (const float offset : {-1.0F, 1.0F}) {
        EXPECT_LE(relative_error(type, changed(student_values(0, 4096), 1, offset)), GetParam().gaussian) << offset;
    }
}

TEST_P(Quantize, ABlockDependsOnItsOwnValuesAlone) {
    const size_t block = block_size(type)->weights;
    const std::vector<float> values = student_values(3, 11 * block);
    std::vector<std::byte> one_by_one;
    for (size_t first = 0; first < values.size(); first += block) {
        std::ranges::copy(encoded(type, std::span(values).subspan(first, block)), std::back_inserter(one_by_one));
    }
    EXPECT_EQ(encoded(type, values), one_by_one);
}

TEST_P(Quantize, ZerosStayZeros) {
    const std::vector<float> zeros(256);
    EXPECT_EQ(round_trip(type, zeros), zeros);
    std::vector<float> values = student_values(0, 256);
    std::fill_n(values.begin(), 64, 0.0F);
    EXPECT_THAT(std::span<const float>(values = round_trip(type, values)).first(64), testing::Each(0.0F));
}

TEST_P(Quantize, TinyValuesAreKeptToTheSmallestF16) {
    // Around zero, the IQ4 types' levels are 12 steps apart.
    const float miss = (type == TensorType::IQ4_NL || type == TensorType::IQ4_XS ? 6.0F : 1.0F) * 0x1p-24F;
    for (const float factor : {1e-6F, 1e-20F, 1e-40F}) {
        const std::vector<float> values = changed(student_values(0, 512), factor);
        EXPECT_THAT(round_trip(type, values), testing::Pointwise(testing::FloatNear(miss), values)) << factor;
    }
    EXPECT_LE(relative_error(type, changed(student_values(0, 4096), 1e-3F)), 1.5 * GetParam().gaussian);
}

TEST_P(Quantize, HugeValuesAreClipped) {
    constexpr float kMost = std::numeric_limits<float>::max();
    for (const float huge : {1e10F, -1e10F, kMost, -kMost}) {
        std::vector<float> values = student_values(0, 256);
        values[40] = huge;
        const std::vector<float> found = round_trip(type, values);
        EXPECT_TRUE(std::ranges::all_of(found, [](float value) { return std::isfinite(value); })) << huge;
        EXPECT_GE(huge > 0 ? found[40] : -found[40], 65504) << huge;
    }
}

TEST(Encode, TernaryWeightsAreKeptExactly) {
    std::vector<float> values = student_values(0, 1024);
    for (float& value : values) value = std::abs(value) < 0.01F ? 0 : std::copysign(0.375F, value);
    std::fill_n(values.begin(), 40, 0.0F);
    EXPECT_EQ(round_trip(TensorType::TQ2_0, values), values);
}

TEST(Encode, FloatsRoundToNearestEvenAndSaturate) {
    constexpr float kMost = std::numeric_limits<float>::max();
    using Values = std::vector<float>;
    EXPECT_EQ(round_trip(TensorType::F32, {0.1F, -kMost, 1e-44F}), (Values{0.1F, -kMost, 1e-44F}));
    EXPECT_EQ(round_trip(TensorType::F16, {2049, 2051, -2049.5F, 1e5F, -kMost, 1e-9F}),
              (Values{2048, 2052, -2050, 65504, -65504, 0}));
    EXPECT_EQ(round_trip(TensorType::BF16, {257, 259, -257.5F, kMost}), (Values{256, 260, -258, 0x1.FEp127F}));
}

TEST(Encode, NanAndInfinityAreRefused) {
    for (const float fault : {NAN, INFINITY, -INFINITY}) {
        std::vector<float> values(512);
        values.back() = fault;
        for (const TensorType type : kFloats) EXPECT_ERROR(encoded(type, values), "NaN or infinite");
        for (const ReferenceErrors& each : kQuantized) EXPECT_ERROR(encoded(each.type, values), "NaN or infinite");
    }
}

TEST(Encode, TypesAreFoundByNameInAnyCase) {
    EXPECT_EQ(parse_type_name("q4_K"), TensorType::Q4_K);
    EXPECT_EQ(parse_type_name("BF16"), TensorType::BF16);
    for (const char* name : {"", "Q4", "Q4_K_M"}) EXPECT_EQ(parse_type_name(name), std::nullopt);
    EXPECT_TRUE(can_encode(TensorType::Q6_K));
    EXPECT_FALSE(can_encode(parse_type_name("iq1_s").value()));
}

}  // namespace
}  // namespace quern
