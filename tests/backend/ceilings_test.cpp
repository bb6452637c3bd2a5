#include "backend/cpu/ceilings.h"

#include <gtest/gtest.h>

#include <cmath>

#include "backend/cpu/kernels/kernels.h"
#include "support/errors.h"

namespace quern {
namespace {

TEST(Ceilings, EachInstructionSetIsMeasuredWithinTheMemoryGiven) {
    constexpr size_t kMostBytes = 1'000'000;
    for (const std::string& name : cpu::available_kernels()) {
        const Ceilings ceilings = measure_cpu_ceilings(3, name, kMostBytes);
        EXPECT_EQ(ceilings.instruction_set, name);
        EXPECT_LE(ceilings.buffer_bytes, kMostBytes);
        EXPECT_GT(ceilings.buffer_bytes, kMostBytes / 2);
        EXPECT_TRUE(std::isnormal(ceilings.read_rate) && std::isnormal(ceilings.int8_rate));
    }
}

TEST(Ceilings, TooLittleMemoryIsRefused) { EXPECT_ERROR(measure_cpu_ceilings(2, "", 1000), "too little memory"); }

}  // namespace
}  // namespace quern
