// The other half of conformance/make_image_fixtures.py.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "base/json.h"
#include "image/image.h"

namespace quern::test {

inline std::filesystem::path image_fixture(const std::string& name) { return "tests/data/images/" + name; }

inline Json image_cases(const std::string& group) { return read_json_object(image_fixture("expected.json")).at(group); }

template <class T>
uint32_t digest(const std::vector<T>& values) {
    uint32_t hash = 2166136261;
    for (const std::byte byte : std::as_bytes(std::span(values))) hash = (hash ^ uint32_t(byte)) * 16777619;
    return hash;
}

/// `size` is [width, height].
inline Image noise(const Json& size) {
    Image image{size[0], size[1], {}};
    for (uint32_t i = 0; i < 3U * image.width * image.height; ++i) image.rgb.push_back((i * i + i) * 2654435761U >> 24);
    return image;
}

}  // namespace quern::test
