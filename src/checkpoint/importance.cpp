#include "checkpoint/importance.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/checked.h"
#include "base/mapping.h"
#include "base/rounding.h"
#include "checkpoint/gguf.h"
#include "checkpoint/gguf_writer.h"

namespace quern {

namespace {

constexpr std::string_view kSums = ".in_sum2";
constexpr std::string_view kCounts = ".counts";
constexpr auto kDatasets = "imatrix.datasets";
constexpr auto kChunkCount = "imatrix.chunk_count";
constexpr auto kChunkSize = "imatrix.chunk_size";
/// A .dat file counts chunks, and does not say how long they were. This is every tool's default.
constexpr int64_t kDatChunkSize = 512;
/// Far beyond any real count, and far enough below 2^63 that merging cannot overflow.
constexpr float kMostCount = 1e15F;

[[noreturn]] void fail_damaged(const std::string& origin, std::string_view cause) {
    fail("{} is not a usable importance matrix: {}; make one with 'quern imatrix'", origin, cause);
}

/// Sums of squares and counts alike are finite and never negative.
void require_amounts(std::span<const float> values, float most, std::string_view name, const std::string& origin) {
    if (!std::ranges::all_of(values, [&](float value) { return value >= 0 && value <= most; }))
        fail_damaged(origin, fmt::format("{} holds a number that is negative or too large", quote(name)));
}

std::vector<float> floats_in(std::span<const std::byte> bytes) {
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
}

std::vector<float> read_amounts(const GgufFile& file, const std::string& name, float most) {
    const std::string& origin = file.metadata.origin();
    const auto found = file.tensors.find(name);
    if (found == file.tensors.end()) fail_damaged(origin, fmt::format("{} is missing", quote(name)));
    if (found->second.type != TensorType::F32 || found->second.bytes.empty())
        fail_damaged(origin, fmt::format("{} is empty or not F32", quote(name)));
    std::vector<float> values = floats_in(found->second.bytes);
    require_amounts(values, most, name, origin);
    return values;
}

/// Newer files also hold plain sums and statistics, which quantizing does not use.
Importance from_gguf(const GgufFile& file) {
    const Metadata& settings = file.metadata;
    Importance importance;
    for (const auto& [name, tensor] : file.tensors) {
        if (!name.ends_with(kSums) && !name.ends_with(kCounts)) continue;
        const std::string stem = name.substr(0, name.rfind('.'));
        if (importance.entries.contains(stem)) continue;
        const std::vector<float> sums =
            read_amounts(file, stem + std::string(kSums), std::numeric_limits<float>::max());
        const std::vector<float> counts = read_amounts(file, stem + std::string(kCounts), kMostCount);
        if (sums.size() % counts.size() != 0) {
            fail_damaged(settings.origin(),
                         fmt::format("{} has {} sums for {} experts", quote(stem), sums.size(), counts.size()));
        }
        Importance::Entry& entry = importance.entries[stem];
        entry.sums.assign(sums.begin(), sums.end());
        for (const float count : counts) entry.counts.push_back(std::llround(count));
    }
    if (importance.entries.empty()) fail_damaged(settings.origin(), "it has no entries");
    if (settings.has(kDatasets)) importance.datasets = settings.strings(kDatasets);
    importance.chunk_count = std::max(0, settings.find<int>(kChunkCount).value_or(0));
    importance.chunk_size = std::max(0, settings.find<int>(kChunkSize).value_or(0));
    return importance;
}

/// A .dat file is the number of entries, then each one's name, count of chunks, and means times that count. The total
/// of chunks and the text's name may follow. Numbers are 32 bits wide, and a name or list starts with its length.
class DatReader {
public:
    DatReader(std::span<const std::byte> bytes, std::string origin) : rest_(bytes), origin_(std::move(origin)) {}

    Importance read() {
        Importance importance{.entries = {}, .datasets = {}, .chunk_size = kDatChunkSize};
        for (int64_t left = number(); left > 0; --left) {
            const std::string name = text();
            if (!importance.entries.emplace(name, entry(name)).second)
                fail_damaged(origin_, fmt::format("{} is there twice", quote(name)));
        }
        if (importance.entries.empty()) fail_damaged(origin_, "it has no entries");
        if (!rest_.empty()) {
            importance.chunk_count = number();
            if (std::string dataset = text(); !dataset.empty()) importance.datasets.push_back(std::move(dataset));
        }
        if (!rest_.empty()) fail_damaged(origin_, "it goes on after its end");
        return importance;
    }

private:
    Importance::Entry entry(const std::string& name) {
        const int64_t chunks = std::max<int64_t>(number(), 1);  // 0 marks plain means
        const size_t count = number();
        if (count == 0) fail_damaged(origin_, fmt::format("{} is empty", quote(name)));
        const std::vector<float> values = floats_in(take(sizeof(float) * count));
        require_amounts(values, std::numeric_limits<float>::max(), name, origin_);
        Importance::Entry entry{{values.begin(), values.end()}, {chunks * kDatChunkSize}};
        for (double& sum : entry.sums) sum *= kDatChunkSize;
        return entry;
    }

    std::span<const std::byte> take(size_t size) {
        if (size > rest_.size()) fail_damaged(origin_, "it is cut short, or is another kind of file");
        return std::exchange(rest_, rest_.subspan(size)).first(size);
    }

    int64_t number() {
        int32_t value = 0;
        std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
        if (value < 0) fail_damaged(origin_, "a size is negative");
        return value;
    }

    std::string text() {
        const std::span<const std::byte> bytes = take(number());
        return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
    }

    std::span<const std::byte> rest_;
    std::string origin_;
};

void write_dat(const Importance& importance, const std::filesystem::path& path) {
    AtomicFile file(path);
    const auto number = [&](auto value) {
        const auto narrow = checked_cast<int32_t>(value, "a count of the importance matrix");
        file.write({reinterpret_cast<const char*>(&narrow), sizeof(narrow)});
    };
    const auto text = [&](std::string_view value) {
        number(value.size());
        file.write(value);
    };
    number(importance.entries.size());
    const int64_t chunk_size = importance.chunk_size > 0 ? importance.chunk_size : kDatChunkSize;
    for (const auto& [name, entry] : importance.entries) {
        const int64_t chunks = std::max<int64_t>(divide_up(std::ranges::max(entry.counts), chunk_size), 1);
        std::vector<float> values = entry.means();
        for (float& value : values) value *= static_cast<float>(chunks);
        text(name);
        number(chunks);
        number(values.size());
        file.write({reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size()});
    }
    number(importance.chunk_count);
    text(importance.datasets.empty() ? "" : importance.datasets.back());
    file.publish();
}

void write_gguf(const Importance& importance, const std::filesystem::path& path) {
    Metadata settings;
    settings.set("general.type", std::string("imatrix"));
    settings.set(kDatasets, importance.datasets);
    settings.set(kChunkCount, importance.chunk_count);
    settings.set(kChunkSize, importance.chunk_size);
    std::vector<GgufWriter::Declaration> tensors;
    for (const auto& [name, entry] : importance.entries) {
        const int64_t experts = std::ssize(entry.counts);
        tensors.push_back({name + std::string(kSums), TensorType::F32, {experts, std::ssize(entry.sums) / experts}});
        tensors.push_back({name + std::string(kCounts), TensorType::F32, {experts, 1}});
    }
    GgufWriter writer(path, settings, tensors);
    const auto write_as_floats = [&](const auto& numbers) {
        const std::vector<float> values(numbers.begin(), numbers.end());
        writer.write(std::as_bytes(std::span(values)));
    };
    for (const auto& [name, entry] : importance.entries) {
        write_as_floats(entry.sums);
        write_as_floats(entry.counts);
    }
    writer.publish();
}

float mean_at(const Importance::Entry& entry, size_t index) {
    const int64_t count = entry.counts[index / (entry.sums.size() / entry.counts.size())];
    return count > 0 ? static_cast<float>(entry.sums[index] / static_cast<double>(count)) : 1.0F;
}

}  // namespace

std::vector<float> Importance::Entry::means() const {
    std::vector<float> values(sums.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = mean_at(*this, i);
    return values;
}

Importance Importance::read(const std::filesystem::path& path) {
    const Mapping file = Mapping::of_file(path);
    return starts_as_gguf(file.bytes()) ? from_gguf(read_gguf(path)) : DatReader(file.bytes(), path.string()).read();
}

void Importance::write(const std::filesystem::path& path, Format format) const {
    (format == Format::Gguf ? write_gguf : write_dat)(*this, path);
}

std::vector<float> Importance::column_weights(std::string_view tensor, int64_t columns, int64_t expert,
                                              int64_t experts) const {
    QUERN_ASSERT(expert >= 0 && expert < experts);
    const auto found = entries.find(tensor);
    if (found == entries.end()) return {};
    const Entry& entry = found->second;
    if (std::ssize(entry.sums) != experts * columns) {
        fail("the importance matrix has {} values for {}, not {}; make one for this model", entry.sums.size(),
             quote(tensor), experts * columns);
    }
    std::vector<float> weights(columns);
    for (int64_t column = 0; column < columns; ++column) weights[column] = mean_at(entry, expert * columns + column);
    return weights;
}

void Importance::merge(const Importance& other) {
    for (const auto& [name, added] : other.entries) {
        const auto [place, is_new] = entries.emplace(name, added);
        if (is_new) continue;
        Entry& entry = place->second;
        const size_t experts = std::max(entry.counts.size(), added.counts.size());
        const bool counts_fit =
            entry.counts.size() == added.counts.size() || std::min(entry.counts.size(), added.counts.size()) == 1;
        if (entry.sums.size() != added.sums.size() || !counts_fit)
            fail("the importance matrices differ in the shape of {}; merge only those of one model", quote(name));
        entry.counts.resize(experts, int64_t{entry.counts.front()});
        for (size_t i = 0; i < experts; ++i) entry.counts[i] += added.counts[i % added.counts.size()];
        for (size_t i = 0; i < entry.sums.size(); ++i) entry.sums[i] += added.sums[i];
    }
    datasets.insert(datasets.end(), other.datasets.begin(), other.datasets.end());
    chunk_count += other.chunk_count;
    if (chunk_size == 0) chunk_size = other.chunk_size;
}

}  // namespace quern
