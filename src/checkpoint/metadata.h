#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json.h"
#include "checkpoint/gguf_format.h"

namespace quern {

/// Typed settings by key: a GGUF header, or a JSON file with nested keys joined by dots.
///
/// T is bool, int, int64_t, float, double, std::string, std::vector<int64_t> or std::vector<double>. A value of
/// another kind, or one that T cannot hold, is an error that names the key. Integers serve as reals, and one number
/// serves as a list of one.
class Metadata {
public:
    /// `std::monostate` is JSON's null. Lists of booleans are lists of 0 and 1.
    using Value = std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>>;
    using Entries = std::map<std::string, Value, std::less<>>;

    /// `origin` names the file in errors.
    explicit Metadata(std::string origin = {}) : origin_(std::move(origin)) {}
    /// Lists that mix kinds, or hold lists or objects, are left out.
    static Metadata from_json(const Json& object, std::string origin);
    static Metadata from_json_text(std::string_view text, const std::string& origin);
    static Metadata from_json_file(const std::filesystem::path& path);

    /// `kind` is how a GGUF file stores the value, or each item of a list. `Value` itself keeps no widths.
    void set(std::string key, Value value, std::optional<GgufKind> kind = {});

    const std::string& origin() const { return origin_; }
    const Entries& entries() const { return entries_; }
    /// The entries whose keys start with `prefix`, without it.
    Metadata section(std::string_view prefix) const;
    /// Present and not null.
    bool has(std::string_view key) const;
    /// As last given to `set`.
    std::optional<GgufKind> stored_kind(std::string_view key) const;

    template <class T>
    std::optional<T> find(std::string_view key) const;

    template <class T>
    T get(std::string_view key) const {
        std::optional<T> value = find<T>(key);
        if (!value) fail_missing(key);
        return *std::move(value);
    }

    /// By reference, since vocabularies are large.
    const std::vector<std::string>& strings(std::string_view key) const;

    [[noreturn]] void fail_missing(std::string_view key) const;

private:
    std::string origin_;
    Entries entries_;
    std::map<std::string, GgufKind, std::less<>> kinds_;
};

/// For messages. A list is given by its kind alone.
std::string describe(const Metadata::Value& value);

}  // namespace quern
