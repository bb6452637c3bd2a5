// libFuzzer's entry points. It leaves alone the flags with two dashes: --target=NAME, and --seeds=FOLDER to fill.
#include <algorithm>
#include <cstdlib>

#include "fuzz/harness.h"
#include "fuzz/mutator.h"

namespace {

using namespace quern::fuzz;

const Target* target = nullptr;
Inputs seeds;

std::string_view flag(std::span<char*> words, std::string_view start) {
    for (const std::string_view word : words) {
        if (word.starts_with(start)) return word.substr(start.size());
    }
    return {};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

int LLVMFuzzerInitialize(int* count, char*** values) {
    const std::span words(*values, *count);
    const auto* found = std::ranges::find(kTargets, flag(words, "--target="), &Target::name);
    if (found == kTargets.end()) {
        fmt::print(stderr, "there is no such target; give --target= one of those in docs/fuzzing.md\n");
        std::exit(2);
    }
    target = *found;
    seeds = target->seeds();
    if (const std::filesystem::path folder = flag(words, "--seeds="); !folder.empty()) {
        for (size_t i = 0; i < seeds.size(); ++i) write_file(folder / fmt::format("seed-{}", i), seeds[i]);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    succeeds([&] { target->run({reinterpret_cast<const char*>(data), size}); });
    return 0;
}

/// libFuzzer's own changes learn from comparisons, but seldom leave JSON well formed.
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
    std::mt19937 random(seed);
    if (random() % 2 == 0) return LLVMFuzzerMutate(data, size, most);
    return mutate({data, data + size}, seeds, random).copy(reinterpret_cast<char*>(data), most);
}
}
#pragma GCC visibility pop
