// It has a file to itself so that the C API can link another in its place.
#include <cstdio>
#include <cstdlib>

#include "base/error.h"

namespace quern {

void assertion_failed(const char* condition, const char* file, int line) {
    fmt::print(stderr, "quern: internal error at {}:{}: {} does not hold\n", file, line, condition);
    std::abort();
}

}  // namespace quern
