#pragma once

#include <cstddef>
#include <string_view>

#include "base/error.h"

namespace quern::grammar {

/// Grammars come from strangers, so whatever grows with them is paid for before it is done.
class Budget {
public:
    /// `complaint` is a literal.
    Budget(size_t amount, std::string_view complaint) : left_(amount), complaint_(complaint) {}

    /// A unit is about one small allocation.
    static Budget for_compiling() { return {4'000'000, "the constraint is too complex to compile; simplify it"}; }

    /// Once it has thrown, it always does.
    void spend(size_t amount) {
        if (amount >= left_) {
            left_ = 0;
            fail("{}", complaint_);
        }
        left_ -= amount;
    }

    size_t left() const { return left_; }
    void refill(size_t amount) { left_ = amount; }

private:
    size_t left_;
    std::string_view complaint_;
};

/// What following a text may use.
struct Allowance {
    /// A unit is about one look-up in a table.
    static constexpr size_t kWorkPerStep = 20'000'000;
    /// The work of finding or adding an entry in a map.
    static constexpr size_t kSearch = 32;
    static constexpr size_t kBytes = size_t{256} << 20;

    Budget work{kWorkPerStep, "the constraint takes too long to follow; make it less ambiguous"};
    Budget memory{kBytes, "the constraint takes too much memory to follow; make it less ambiguous"};
};

}  // namespace quern::grammar
