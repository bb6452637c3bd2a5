// What one rendering has spent. Every value allocates through `Metered`, so no operation can forget the memory limit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/render_limits.h"

namespace quern::jinja {

class Budget {
public:
    /// Counts one level of the interpreter's recursion while it lives.
    class Level {
    public:
        explicit Level(Budget& budget);
        Level(const Level&) = delete;
        Level& operator=(const Level&) = delete;
        ~Level() { --budget_.depth_; }

    private:
        Budget& budget_;
    };

    explicit Budget(const Limits& limits) : limits_(limits) {}
    Budget(const Budget&) = delete;
    Budget& operator=(const Budget&) = delete;

    const Limits& limits() const { return limits_; }

    void step(uint64_t count = 1);
    /// For copying, comparing or searching memory in bulk.
    void scan(size_t bytes) { step(1 + bytes / 128); }

    void* allocate(size_t bytes);
    void release(void* block, size_t bytes) noexcept;

    void check_text_bytes(size_t bytes) const;
    void check_items(size_t count) const;
    void check_nesting(int depth) const;

private:
    Limits limits_;
    uint64_t steps_ = 0;
    size_t memory_ = 0;
    int depth_ = 0;
};

template <class T>
struct Metered {
    using value_type = T;

    Metered(Budget& owner) : budget(&owner) {}
    template <class Other>
    Metered(const Metered<Other>& other) : budget(other.budget) {}

    T* allocate(size_t count) { return static_cast<T*>(budget->allocate(count * sizeof(T))); }
    void deallocate(T* block, size_t count) noexcept { budget->release(block, count * sizeof(T)); }
    bool operator==(const Metered&) const = default;

    Budget* budget;
};

template <class T>
using MeteredVector = std::vector<T, Metered<T>>;

/// The names' bytes must outlive the map.
template <class T>
using MeteredNameMap = std::map<std::string_view, T, std::less<>, Metered<std::pair<const std::string_view, T>>>;

template <class T, class... Args>
std::shared_ptr<T> make_metered(Budget& budget, Args&&... args) {
    return std::allocate_shared<T>(Metered<T>(budget), std::forward<Args>(args)...);
}

}  // namespace quern::jinja
