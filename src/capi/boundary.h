// The rules of the C API: exceptions become errors, arguments are checked, and structs are read by their size.
#pragma once

#include <quern/quern.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "base/error.h"

namespace quern::capi {

class WrongArgument : public Error {
public:
    using Error::Error;
};

class Cancelled : public Error {
public:
    Cancelled() : Error("the call was cancelled") {}
};

quern_error* error_from_exception() noexcept;

quern_error* guarded(const auto& call) noexcept {
    try {
        call();
        return nullptr;
    } catch (...) {
        return error_from_exception();
    }
}

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
    throw WrongArgument(fmt::format(format, std::forward<Args>(args)...));
}

template <class T>
T& required(T* pointer, const char* name) {
    if (pointer == nullptr) refuse("'{}' is NULL; give one", name);
    return *pointer;
}

inline std::string required_text(const char* text, const char* name) { return &required(text, name); }
inline std::string text_or(const char* text, const char* otherwise = "") { return text != nullptr ? text : otherwise; }

/// An empty array may be NULL.
template <class T>
std::span<T> array_of(T* items, size_t count, const char* name) {
    return count == 0 ? std::span<T>() : std::span(&required(items, name), count);
}

/// Of a struct that starts with it. Any that a caller has is at least as long as that of the first version.
size_t checked_size(const void* tagged, size_t first_size, const char* name);
void require_no_newer_fields(std::span<const std::byte> rest, const char* name);

/// Fields that an older caller lacks are zero. When a struct grows, its callers here must name its first size.
template <class Struct>
Struct read_struct(const Struct* given, const char* name, size_t first_size = sizeof(Struct)) {
    Struct own{};
    if (given == nullptr) return own;
    const size_t size = checked_size(given, first_size, name);
    std::memcpy(&own, given, std::min(size, sizeof own));
    if (size > sizeof own)
        require_no_newer_fields({reinterpret_cast<const std::byte*>(given + 1), size - sizeof own}, name);
    return own;
}

/// They lie as far apart as the caller's struct is long.
template <class Struct>
std::vector<Struct> read_structs(const Struct* given, size_t count, const char* name,
                                 size_t first_size = sizeof(Struct)) {
    std::vector<Struct> all;
    const size_t stride = count > 0 ? checked_size(&required(given, name), first_size, name) : 0;
    for (size_t i = 0; i < count; ++i) {
        const auto* item = reinterpret_cast<const Struct*>(reinterpret_cast<const std::byte*>(given) + i * stride);
        if (checked_size(item, first_size, name) != stride)
            refuse("the sizes in '{}' differ; set each to its sizeof", name);
        all.push_back(read_struct(item, name, first_size));
    }
    return all;
}

template <class Struct>
void write_struct(Struct* target, Struct value, const char* name, size_t first_size = sizeof(Struct)) {
    value.size = std::min(checked_size(&required(target, name), first_size, name), sizeof value);
    std::memcpy(target, &value, value.size);
}

/// For `quern_free`. A zero byte follows it.
void* copy_for_caller(std::span<const std::byte> bytes);

/// `name` stands for both outputs.
template <class Item>
void give_array(const auto& items, Item** array, size_t* count, const char* name) {
    if (array == nullptr || count == nullptr) refuse("the place for '{}', or for its length, is NULL; give one", name);
    *array = static_cast<Item*>(copy_for_caller(std::as_bytes(std::span(items))));
    *count = std::size(items);
}

}  // namespace quern::capi
