#include "hub/gguf_variants.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "base/ascii.h"
#include "base/error.h"

namespace quern::hub {

namespace {

constexpr std::string_view kExtension = ".gguf";

/// The best balance of size and quality first.
constexpr std::array<std::string_view, 14> kDefaultOrder = {"Q4_K_M", "Q4_K", "Q4_K_S", "Q5_K_M", "Q5_K",
                                                            "Q5_K_S", "Q4_0", "Q6_K",   "Q8_0",   "BF16",
                                                            "F16",    "FP16", "F32",    "FP32"};

/// Up to this size Q8_0 comes first. Small models lose the most at four bits, and their widths often do not divide
/// into blocks of 256, so that their "Q4_K_M" files are really of other types.
constexpr uint64_t kSmallQ8Bytes = 1'200'000'000;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool starts_with_type(std::string_view word) {
    for (const std::string_view family : {"Q", "IQ", "TQ", "MXFP", "NVFP"}) {
        if (word.starts_with(family) && word.size() > family.size() && is_digit(word[family.size()])) return true;
    }
    return word == "F16" || word == "FP16" || word == "BF16" || word == "F32" || word == "FP32" || word == "BF16_R16" ||
           word == "I2_S";
}

/// The last type in a path such as "Q8_0/model", "model.i1-IQ4_XS" or "model_q4_0".
std::string quant_in(std::string_view stem) {
    const std::string upper = ascii_upper(stem);
    std::string quant;
    for (size_t start = 0; start < upper.size();) {
        const size_t end = std::min(upper.find_first_of("-./ ", start), upper.size());
        const std::string_view word = std::string_view(upper).substr(start, end - start);
        if (starts_with_type(word)) {
            quant = upper.substr(0, start).ends_with("-UD-") ? fmt::format("UD-{}", word) : std::string(word);
            start = end + 1;
        } else {
            start += std::min(word.find('_'), word.size()) + 1;
        }
    }
    return quant;
}

struct PartName {
    std::string_view stem;
    int count = 0;  // of parts; zero if the file is not split
};

/// Takes apart STEM.gguf or STEM-00001-of-00003.gguf.
PartName parse_part_name(std::string_view path) {
    constexpr std::string_view kShape = "-#####-of-#####";
    constexpr size_t kDigits = 5;
    path.remove_suffix(kExtension.size());
    const std::string_view tail = path.substr(path.size() - std::min(path.size(), kShape.size()));
    if (!std::ranges::equal(tail, kShape, [](char c, char shape) { return shape == '#' ? is_digit(c) : c == shape; })) {
        return {path};
    }
    PartName name{path.substr(0, path.size() - kShape.size())};
    std::from_chars(tail.data() + tail.size() - kDigits, tail.data() + tail.size(), name.count);
    return name;
}

/// Empty unless `file` is a whole model, or the first part of one that is all there.
std::vector<RepoFile> parts_from(const RepoFile& file, const PartName& name, const Listing& listing) {
    if (name.count == 0) return {file};
    // Some repositories hold the same model both whole and split.
    if (listing.contains(fmt::format("{}{}", name.stem, kExtension))) return {};
    std::vector<RepoFile> parts;
    for (int part = 1; part <= name.count; ++part) {
        const auto found = listing.find(fmt::format("{}-{:05}-of-{:05}{}", name.stem, part, name.count, kExtension));
        if (found == listing.end() || (part == 1 && found->first != file.path)) return {};
        parts.push_back(found->second);
    }
    return parts;
}

bool is_model_file(std::string_view path) {
    const std::string name = ascii_upper(file_name(path));
    const bool is_importance_matrix = name.ends_with("IMATRIX.GGUF") || name.starts_with("IMATRIX");
    return path.ends_with(kExtension) && is_printable(path) && name.find("MMPROJ") == std::string::npos &&
           !(is_importance_matrix && quant_in(name).empty());
}

std::optional<GgufVariant> default_variant(const std::vector<GgufVariant>& variants) {
    if (variants.size() == 1) return variants[0];
    auto q8 = find_variant(variants, "Q8_0");
    if (q8 && q8->parts.size() == 1 && q8->parts[0].size <= kSmallQ8Bytes) return q8;
    for (const std::string_view quant : kDefaultOrder) {
        if (auto variant = find_variant(variants, quant)) return variant;
    }
    return std::nullopt;
}

}  // namespace

std::vector<GgufVariant> gguf_variants(const Listing& listing) {
    std::vector<GgufVariant> variants;
    std::map<std::string, int> uses;
    for (const auto& [path, file] : listing) {
        if (!is_model_file(path)) continue;
        const PartName name = parse_part_name(path);
        std::vector<RepoFile> parts = parts_from(file, name, listing);
        if (parts.empty()) continue;
        variants.push_back({quant_in(name.stem), path, std::move(parts)});
        ++uses[variants.back().quant];
    }
    for (GgufVariant& variant : variants) {
        if (!variant.quant.empty() && uses[variant.quant] == 1) variant.label = variant.quant;
    }
    return variants;
}

std::optional<GgufVariant> find_variant(const std::vector<GgufVariant>& variants, std::string_view quant) {
    const std::string wanted = ascii_upper(quant);
    std::vector<GgufVariant> matches;
    for (const GgufVariant& variant : variants) {
        if (variant.parts[0].path == quant) return variant;
        const std::string path = ascii_upper(variant.parts[0].path);
        if (wanted == variant.quant || wanted == path || wanted == file_name(path)) matches.push_back(variant);
    }
    return matches.size() == 1 ? std::optional(matches[0]) : std::nullopt;
}

GgufVariant choose_variant(const std::vector<GgufVariant>& variants, const HubName& name) {
    if (variants.empty()) {
        fail("{} holds no GGUF model; leave out {}, or name a repository of GGUF files", name.repo,
             quote(":" + name.quant));
    }
    if (auto chosen = name.quant.empty() ? default_variant(variants) : find_variant(variants, name.quant))
        return *chosen;
    std::string labels;
    for (const GgufVariant& variant : variants) labels += (labels.empty() ? "" : ", ") + variant.label;
    const std::string sought = name.quant.empty() ? "that serves as a default" : "for " + quote(name.quant);
    fail("{} has no single file {}; write {}:QUANT with one of {}", name.repo, sought, name.repo, labels);
}

}  // namespace quern::hub
