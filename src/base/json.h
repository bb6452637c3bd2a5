// JSON for small documents. Headers need only this file; code that looks inside a value adds <nlohmann/json.hpp>.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace quern {

/// Keeps the order of keys, which templates can see. Inserting is linear in the keys, so big files need simdjson.
using Json = nlohmann::ordered_json;

constexpr int kMaxJsonDepth = 128;

/// `name` stands for the text in errors.
Json parse_json(std::string_view text, std::string_view name);

/// Reads a file that must hold one JSON object.
Json read_json_object(const std::filesystem::path& path);

}  // namespace quern
