// The ops that use slots, against the reference back end.
#include "backend/ops_fixture.h"

namespace quern {
namespace {

TEST_P(Ops, PreviousRowCrossesSteps) { check(previous(previous(random_input(23, 19)))); }

TEST_P(Ops, RecurrenceInEveryForm) {
    for (const int size : {3, 16, 45, 64, 80}) {
        for (const auto read : {op::Recur::Read::AfterUpdate, op::Recur::Read::BeforeUpdate}) {
            for (const bool erases : {false, true}) {
                SCOPED_TRACE(testing::Message() << "head " << size << ", erases " << erases);
                const auto any = [&](float spread) { return random_input(40, 2 * size, spread); };
                Recurrence recurrence{size, any(1), any(0.3F) + 0.65, any(1), any(1), {}, read};
                if (erases) recurrence.removal = {any(0.2F), any(0.2F)};
                check(recur(recurrence));
            }
        }
    }
}

TEST_P(Ops, ConvolutionCrossesSteps) {
    for (const auto [width, taps] : {std::array{5, 2}, {43, 4}, {1030, 6}})
        check(convolve(random_input(23, width), random_constant(taps * width)));
}

TEST_P(Ops, StateSpaceScanCrossesSteps) {
    for (const auto [width, states] : {std::array{5, 1}, {43, 16}, {140, 3}}) {
        const Constant rates = make_constant(test::random_values(states * width, random, 1, -1.5F));
        check(scan(random_input(23, width), softplus(random_input(23, width)), random_input(23, states),
                   random_input(23, states), rates));
    }
}

}  // namespace
}  // namespace quern
