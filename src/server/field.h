#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace quern::server {

/// A place in a request's JSON, which may be absent. Null counts as absent. Reading it as what it is not throws a 400
/// that names it, as in "messages[2].content".
class Field {
public:
    static constexpr int kLargest = std::numeric_limits<int>::max();

    /// The document must outlive it.
    explicit Field(const Json& document) : Field(&document, "") {}

    explicit operator bool() const { return value_ != nullptr; }
    const std::string& path() const { return path_; }
    bool is_text() const { return value_ != nullptr && value_->is_string(); }
    bool is_list() const { return value_ != nullptr && value_->is_array(); }
    bool is_object() const { return value_ != nullptr && value_->is_object(); }
    bool is_flag() const { return value_ != nullptr && value_->is_boolean(); }
    /// Absent, or an empty string, list or object.
    bool is_empty() const;

    /// A member of an object. All those of an absent one are absent.
    Field operator[](const std::string& name) const;
    /// The first of these members that is there.
    Field first_of(std::initializer_list<const char*> names) const;

    // These refuse an absent field.
    const Json& json() const;
    const std::string& text() const;
    const std::string& choice(std::initializer_list<std::string_view> choices) const;
    bool flag() const;
    int whole(int lowest, int highest = kLargest) const;
    /// Any whole number of 64 bits, signed or not.
    uint64_t bits() const;
    float number(float lowest, float highest) const;
    std::vector<Field> items(size_t fewest = 0, size_t most = kLargest) const;
    std::vector<std::pair<std::string, Field>> members() const;

    std::string text_or(const std::string& otherwise) const { return *this ? text() : otherwise; }
    bool flag_or(bool otherwise) const { return *this ? flag() : otherwise; }
    int whole_or(int otherwise, int lowest, int highest = kLargest) const {
        return *this ? whole(lowest, highest) : otherwise;
    }

    /// `expected` continues "NAME must be ".
    [[noreturn]] void refuse_as_not(std::string_view expected) const;
    /// `complaint` continues "NAME ", and ends in a remedy.
    [[noreturn]] void refuse(std::string_view complaint) const;
    /// For what quern cannot honour. Lets the field pass if it is empty, or has one of the values that ask for nothing.
    void refuse_unless(std::initializer_list<Json> neutral = {}) const;

private:
    Field(const Json* value, std::string path)
        : value_(value != nullptr && !value->is_null() ? value : nullptr), path_(std::move(path)) {}

    const Json* value_;
    std::string path_;
};

}  // namespace quern::server
