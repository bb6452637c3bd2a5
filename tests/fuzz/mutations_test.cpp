#include <gtest/gtest.h>

#include <algorithm>

#include "fuzz/harness.h"
#include "fuzz/mutator.h"

namespace quern::fuzz {

namespace {

/// A fault throws, or ends the program. The counts show that the inputs get past the first checks, and meet some.
void try_mutations(const Target& target, int count) {
    const Inputs seeds = target.seeds();
    const auto takes = [&](const std::string& input) {
        try {
            return succeeds([&] { target.run(input); });
        } catch (const std::exception& fault) {
            ADD_FAILURE() << fault.what() << "\nfor " << testing::PrintToString(input);
            return false;
        }
    };
    EXPECT_GT(std::ranges::count_if(seeds, takes), std::ssize(seeds) / 3);
    std::mt19937 random(1);
    int taken = 0;
    for (int i = 0; i < count; ++i) taken += takes(mutate(seeds[i % seeds.size()], seeds, random)) ? 1 : 0;
    EXPECT_GT(taken, count / 100);
}

TEST(Mutations, Gguf) { try_mutations(kGguf, 3000); }
TEST(Mutations, Safetensors) { try_mutations(kSafetensors, 1000); }
TEST(Mutations, Tokenizer) { try_mutations(kTokenizer, 1000); }
TEST(Mutations, Jinja) { try_mutations(kJinja, 10'000); }
TEST(Mutations, Grammar) { try_mutations(kGrammar, 1000); }
TEST(Mutations, Request) { try_mutations(kRequest, 3000); }
TEST(Mutations, Reply) { try_mutations(kReply, 2000); }
TEST(Mutations, State) { try_mutations(kState, 1000); }

}  // namespace

}  // namespace quern::fuzz
