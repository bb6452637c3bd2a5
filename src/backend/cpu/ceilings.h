#pragma once

#include <cstddef>
#include <string>

namespace quern {

/// What some threads can do at best. The first rate bounds decode, and the second prefill.
struct Ceilings {
    double read_rate = 0;  ///< Bytes per second, from a buffer of `buffer_bytes`.
    double int8_rate = 0;  ///< Multiplications and additions per second, with `instruction_set`.
    size_t buffer_bytes = 0;
    std::string instruction_set;
};

/// Takes about half a second, and at most `most_bytes` of memory. An empty instruction set stands for the fastest.
Ceilings measure_cpu_ceilings(int threads, const std::string& instruction_set, size_t most_bytes);

}  // namespace quern
