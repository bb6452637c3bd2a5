#include "checkpoint/made_rows.h"

#include <gmock/gmock.h>

#include <numeric>

namespace quern {
namespace {

using testing::ElementsAre;

/// Holds 0, 1, 2 and so on, from `first`.
Tensor counting(const Shape& shape, float first = 0) {
    std::vector<float> values(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()));
    std::iota(values.begin(), values.end(), first);
    return Tensor::of_floats(shape, values);
}

TEST(MadeRows, TransposesEachMatrixOfAStack) {
    const Tensor turned = transposed(counting({2, 2, 3}));
    EXPECT_EQ(turned.shape, (Shape{2, 3, 2}));
    EXPECT_THAT(turned.decode_all(), ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11));
    EXPECT_THAT(some_rows(turned, 2, 2).decode_all(), ElementsAre(2, 5, 6, 9));
    EXPECT_EQ(transposed(turned).decode_all(), counting({2, 2, 3}).decode_all());
}

TEST(MadeRows, StacksReordersAndScales) {
    const Tensor stack = stacked({counting({2, 2}), scaled(counting({2, 2}, 10), 2)});
    EXPECT_EQ(stack.shape, (Shape{2, 2, 2}));
    EXPECT_THAT(some_rows(stack, 1, 2).decode_all(), ElementsAre(2, 3, 20, 22));
    EXPECT_THAT(reordered(stack, {3, 0, 2, 1}).decode_all(), ElementsAre(24, 26, 0, 1, 20, 22, 2, 3));
}

TEST(MadeRows, ReshapesAcrossRows) {
    const Tensor wide = reshaped(transposed(counting({2, 3})), {2, 3});
    EXPECT_THAT(some_rows(wide, 1, 1).decode_all(), ElementsAre(4, 2, 5));
}

}  // namespace
}  // namespace quern
