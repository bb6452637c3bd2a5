// JSON for small documents. Headers need only this file; code that looks inside a value adds <nlohmann/json.hpp>.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace quern {

/// Keeps the order of keys, which templates can see. Inserting is linear in the keys, so big files need simdjson.
using Json = nlohmann::ordered_json;

constexpr int kMaxJsonDepth = 128;

/// For text from a stranger, where its size alone does not bound the time or the memory.
struct JsonLimits {
    size_t keys = SIZE_MAX;  ///< In one object.
    size_t values = SIZE_MAX;
};

/// `name` stands for the text in errors.
Json parse_json(std::string_view text, std::string_view name, JsonLimits limits = {});

/// Reads a file that must hold one JSON object.
Json read_json_object(const std::filesystem::path& path);

}  // namespace quern
