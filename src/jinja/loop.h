#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>

#include "jinja/scope.h"
#include "jinja/value.h"

namespace quern::jinja {

/// One run of a `for` statement, and the `loop` variable inside it.
class Loop {
public:
    using Condition = std::function<bool(const Value& item)>;
    using Recursion = std::function<Value(const Value& items)>;

    /// `condition` and `recursion` may be empty. `depth` is 0 in the outermost run of a recursive loop.
    Loop(Budget& budget, const Value& iterable, Condition condition, Recursion recursion, int depth);

    /// Moves to the next item, if there is one.
    bool advance() { return has_item(passed_++); }
    Value current() const { return accepted_[passed_ - 1]; }
    Value variable();

private:
    bool has_item(size_t index);
    size_t length();
    Value attribute(std::string_view name);
    Value cycle(const Arguments& arguments);
    Value changed(const Arguments& arguments);

    Budget& budget_;
    Value candidates_;
    Condition condition_;
    Recursion recursion_;
    int depth_;
    size_t tried_ = 0;  // of the candidates
    List accepted_;
    size_t passed_ = 0;  // of the accepted items, the current one included
    std::optional<Value> last_changed_;
    Lender<Loop> lender_;
};

}  // namespace quern::jinja
