#pragma once

#include <cstddef>
#include <cstdint>

namespace quern::jinja {

/// A template arrives with a downloaded model, so everything it can spend is bounded.
struct Limits {
    size_t source_bytes = size_t{1} << 20;
    int nesting = 256;                        ///< Of blocks, of expressions, and of values inside values.
    int run_depth = 1024;                     ///< Statements, expressions and filters in progress at once.
    uint64_t steps = 100'000'000;             ///< A step is one node, item or character, or 128 bytes in bulk.
    size_t text_bytes = size_t{64} << 20;     ///< Of the output, and of any string.
    size_t items = size_t{1} << 20;           ///< Of one list or dict, and of marks on the output.
    size_t memory_bytes = size_t{512} << 20;  ///< Of all values alive at once.
};

}  // namespace quern::jinja
