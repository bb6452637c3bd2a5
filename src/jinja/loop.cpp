#include "jinja/loop.h"

#include "jinja/access.h"
#include "jinja/arguments.h"

namespace quern::jinja {

Loop::Loop(Budget& budget, const Value& iterable, Condition condition, Recursion recursion, int depth)
    : budget_(budget),
      candidates_(items_of(budget, iterable)),
      condition_(std::move(condition)),
      recursion_(std::move(recursion)),
      depth_(depth),
      accepted_(budget) {}

// The condition is tried as late as possible, because the body may change a namespace that it reads.
bool Loop::has_item(size_t index) {
    const List& candidates = candidates_.list();
    while (accepted_.size() <= index && tried_ < candidates.size()) {
        const Value& candidate = candidates[tried_++];
        if (!condition_ || condition_(candidate)) accepted_.add(candidate);
    }
    return index < accepted_.size();
}

size_t Loop::length() {
    if (!condition_) return candidates_.list().size();
    has_item(SIZE_MAX);
    return accepted_.size();
}

Value Loop::variable() {
    const auto loan = lender_.lend(budget_, *this);
    const auto recurse = [loan](Arguments& arguments) {
        const Recursion& recursion = loan.get("loop").recursion_;
        if (!recursion) fail("only a loop marked 'recursive' can be called");
        arguments.bind("loop", "iterable");
        return recursion(arguments.get("iterable"));
    };
    return {budget_, {"loop", recurse, [loan](std::string_view name) { return loan.get("loop").attribute(name); }}};
}

Value Loop::attribute(std::string_view name) {
    if (name == "index") return passed_;
    if (name == "index0") return passed_ - 1;
    if (name == "first") return passed_ == 1;
    if (name == "last") return !has_item(passed_);
    if (name == "length") return length();
    if (name == "revindex") return length() - passed_ + 1;
    if (name == "revindex0") return length() - passed_;
    if (name == "previtem") return passed_ > 1 ? accepted_[passed_ - 2] : Undefined{};
    if (name == "nextitem") return has_item(passed_) ? accepted_[passed_] : Undefined{};
    if (name == "depth") return depth_ + 1;
    if (name == "depth0") return depth_;
    if (name != "cycle" && name != "changed") return {};
    const auto method = name == "cycle" ? &Loop::cycle : &Loop::changed;
    const auto loan = lender_.lend(budget_, *this);
    return {budget_,
            {"method", [loan, method](Arguments& arguments) { return (loan.get("loop").*method)(arguments); }}};
}

Value Loop::cycle(const Arguments& arguments) {
    if (arguments.positional.empty()) fail("'cycle' needs at least one item");
    return arguments.positional[(passed_ - 1) % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
    const Value now = arguments.after(0).positional;
    const bool differs = !last_changed_ || !equal(budget_, now, *last_changed_);
    last_changed_ = now;
    return differs;
}

}  // namespace quern::jinja
