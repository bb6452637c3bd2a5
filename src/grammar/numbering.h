#pragma once

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace quern::grammar {

/// Gives equal values the same number, counting from zero. References to the values stay valid.
template <class Value>
class Numbering {
public:
    Numbering() = default;
    Numbering(const Numbering&) = delete;
    Numbering& operator=(const Numbering&) = delete;

    /// A new value gets the number that `size` gave before.
    int number(Value value) {
        const auto [entry, is_new] = numbers_.try_emplace(std::move(value), size());
        if (is_new) values_.push_back(&entry->first);
        return entry->second;
    }

    const Value& operator[](int number) const { return *values_[number]; }
    int size() const { return static_cast<int>(values_.size()); }

    void clear() {
        numbers_.clear();
        values_.clear();
    }

private:
    std::map<Value, int> numbers_;
    std::vector<const Value*> values_;
};

/// Sorts and drops repeats, so that equal sets are equal vectors.
template <class Value>
void make_set(std::vector<Value>& values) {
    std::sort(values.begin(), values.end());
    values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace quern::grammar
