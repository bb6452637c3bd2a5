#include <gtest/gtest.h>

#include "backend/cpu/product.h"

namespace quern::cpu {
namespace {

TEST(ProductTasks, CoverEachRowOfEachBlockOnce) {
    for (const int workers : {1, 2, 5, 64}) {
        for (const auto [blocks, bands] : {std::pair{1, 1}, {1, 32}, {8, 12}, {5, 131}}) {
            const ProductTasks tasks(blocks, bands, workers);
            std::vector<int> uses(blocks * bands * kBandRows);
            for (int index = 0; index < tasks.count(); ++index) {
                const auto [block, band, rows] = tasks.at(index);
                for (int i = 0; i < rows.count; ++i) ++uses.at((block * bands + band) * kBandRows + rows.first + i);
            }
            EXPECT_EQ(uses, std::vector<int>(uses.size(), 1));
        }
    }
}

TEST(ProductTasks, GiveSixtyFourWorkersSomeEachForOneToken) {
    EXPECT_GE(ProductTasks(1, 2048 / kBandRows, 64).count(), 128);
}

TEST(ProductTasks, KeepAWorkerToTheBandsThatItPacked) {
    const ProductTasks tasks(5, 128, 64);
    for (int index = 0; index < tasks.count(); ++index)
        EXPECT_EQ((Shares{tasks.count(), 64}.owner(index)), tasks.at(index).band / 2);
}

}  // namespace
}  // namespace quern::cpu
