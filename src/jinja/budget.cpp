#include "jinja/budget.h"

#include "base/error.h"

namespace quern::jinja {

Budget::Level::Level(Budget& budget) : budget_(budget) {
    budget.step();
    if (budget.depth_ >= budget.limits_.run_depth) {
        fail("recursion passes the limit of {} levels", budget.limits_.run_depth);
    }
    ++budget.depth_;
}

void Budget::step(uint64_t count) {
    if (count > limits_.steps - steps_) fail("rendering passes the limit of {} steps", limits_.steps);
    steps_ += count;
}

void* Budget::allocate(size_t bytes) {
    // The allocator takes large blocks fresh from the kernel each time, which costs more than filling them.
    constexpr size_t kLargeBlock = size_t{128} << 10;
    step(bytes < kLargeBlock ? 1 : bytes / 64);
    if (bytes > limits_.memory_bytes - memory_)
        fail("values pass the limit of {} bytes of memory", limits_.memory_bytes);
    void* block = ::operator new(bytes);
    memory_ += bytes;
    return block;
}

void Budget::release(void* block, size_t bytes) noexcept {
    memory_ -= bytes;
    ::operator delete(block);
}

void Budget::check_text_bytes(size_t bytes) const {
    if (bytes > limits_.text_bytes) fail("text passes the limit of {} bytes", limits_.text_bytes);
}

void Budget::check_items(size_t count) const {
    if (count > limits_.items) fail("a list or dict passes the limit of {} items", limits_.items);
}

void Budget::check_nesting(int depth) const {
    if (depth > limits_.nesting) fail("values nest past the limit of {} levels", limits_.nesting);
}

}  // namespace quern::jinja
