#include "scheduler/piece_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "state/page_pool.h"

namespace quern {

namespace fs = std::filesystem;

namespace {

static_assert(std::endian::native == std::endian::little);

/// Each version has a folder of its own, so that none takes another's files for damaged ones.
constexpr uint32_t kVersion = 1;
constexpr std::array kMagic{'Q', 'U', 'E', 'R', 'N', 'S', 'T', 'A'};
constexpr std::string_view kExtension = ".state";

/// The run and the payload follow.
struct Header {
    std::array<char, 8> magic = kMagic;
    uint32_t version = kVersion;
    uint32_t run_length = 0;
    Digest stem;
    Digest checksum;
};
static_assert(sizeof(Header) == 48);

uint64_t file_bytes(const PieceKey& key, size_t payload) {
    return sizeof(Header) + sizeof(uint64_t) * key.run.size() + payload;
}

Digest checksum(const PieceKey& key, std::span<const std::byte> payload) {
    return digest_of(key.stem, key.run, payload);
}

template <class T>
bool read_into(std::istream& file, std::span<T> items) {
    return static_cast<bool>(file.read(reinterpret_cast<char*>(items.data()), items.size_bytes()));
}

template <class T>
std::string_view as_text(std::span<T> items) {
    return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

/// The key and the checksum.
std::optional<std::pair<PieceKey, Digest>> read_head(std::istream& file) {
    Header header;
    if (!read_into(file, std::span(&header, 1)) || header.magic != kMagic || header.version != kVersion ||
        header.run_length > kPagePositions) {
        return std::nullopt;
    }
    PieceKey key{header.stem, std::vector<uint64_t>(header.run_length)};
    if (!read_into(file, std::span(key.run))) return std::nullopt;
    return std::pair(std::move(key), header.checksum);
}

}  // namespace

PieceFolder::PieceFolder(const fs::path& path, uint64_t most_bytes, Warn warn)
    : folder_(path / fmt::format("state-v{}", kVersion)), most_bytes_(most_bytes), warn_(std::move(warn)) {
    make_folder();
    if (::access(folder_.c_str(), R_OK | W_OK | X_OK) != 0)
        fail("cannot use {}: {}; name a folder that you can write to", folder_.string(), last_system_error());
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
        if (entry.path().extension() == kExtension && entry.is_regular_file()) index_file(entry.path());
    }
    trim();
}

void PieceFolder::make_folder() const {
    std::error_code error;
    // The pieces spell out the conversations.
    if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
    if (error) fail("cannot make {}: {}; name a folder that you can write to", folder_.string(), error.message());
}

fs::path PieceFolder::path_of(const PieceKey& key) const {
    return folder_ / digest_of(key.stem, key.run).hex().append(kExtension);
}

void PieceFolder::index_file(const fs::path& path) {
    std::ifstream file(path, std::ios::binary);
    const auto head = read_head(file);
    std::error_code error;
    const File found{fs::file_size(path, error), fs::last_write_time(path, error)};
    if (head && !error && path_of(head->first) == path) {
        index_.emplace(head->first, found);
        bytes_ += found.bytes;
    } else {
        note_damage(path);
        fs::remove(path, error);
    }
}

void PieceFolder::note_damage(const fs::path& path) {
    ++damaged_;
    warn_(fmt::format("{} is damaged, and is dropped", path.string()));
}

PieceFolder::Match PieceFolder::closest(const PieceKey& key) const {
    // In sorted order, it is one of the key's two neighbours.
    Match best;
    const auto consider = [&](const PieceKey& piece) {
        const auto length = static_cast<int>(std::ranges::mismatch(key.run, piece.run).in1 - key.run.begin());
        if (piece.stem == key.stem && length > best.length) best = {length, &piece};
    };
    const auto next = index_.lower_bound(key);
    if (next != index_.end()) consider(next->first);
    if (next != index_.begin()) consider(std::prev(next)->first);
    return best;
}

bool PieceFolder::read(const PieceKey& key, std::span<std::byte> payload) {
    std::ifstream file(path_of(key), std::ios::binary);
    const auto head = read_head(file);
    if (head && read_into(file, payload) && file.peek() == EOF && head->second == checksum(key, payload)) return true;
    if (file.is_open()) note_damage(path_of(key));
    remove(key);
    return false;
}

/// A file that a crash cuts short fails its checksum, so there is no need to sync or rename.
void PieceFolder::write(const PieceKey& key, std::span<const std::byte> payload) {
    QUERN_ASSERT(!contains(key));
    const fs::path path = path_of(key);
    const Header header{kMagic, kVersion, static_cast<uint32_t>(key.run.size()), key.stem, checksum(key, payload)};
    try {
        make_folder();  // it may have been deleted
        const FileDescriptor file = FileDescriptor::open(path, O_WRONLY | O_CREAT | O_TRUNC);
        for (const std::string_view part :
             {as_text(std::span(&header, 1)), as_text(std::span(key.run)), as_text(payload)})
            write_all(file.get(), part, path.string());
    } catch (const Error& error) {
        ::unlink(path.c_str());
        if (!std::exchange(is_failing_, true)) warn_(fmt::format("state is not being saved: {}", error.what()));
        return;
    }
    is_failing_ = false;
    index_[key].bytes = file_bytes(key, payload.size());
    bytes_ += index_[key].bytes;
    touch(key);
}

bool PieceFolder::touch(const PieceKey& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return false;
    std::error_code error;
    fs::last_write_time(path_of(key), found->second.used = fs::file_time_type::clock::now(), error);
    if (error != std::errc::no_such_file_or_directory) return true;
    remove(key);
    return false;
}

void PieceFolder::remove(const PieceKey& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    ::unlink(path_of(key).c_str());
    bytes_ -= found->second.bytes;
    index_.erase(found);
}

void PieceFolder::trim() {
    if (bytes_ <= most_bytes_) return;
    std::vector<std::pair<fs::file_time_type, const PieceKey*>> by_age;
    by_age.reserve(index_.size());
    for (const auto& [key, file] : index_) by_age.emplace_back(file.used, &key);
    std::ranges::sort(by_age);
    // Going a little further makes the sort rare.
    for (auto piece = by_age.begin(); bytes_ > most_bytes_ - most_bytes_ / 16; ++piece) remove(*piece->second);
}

}  // namespace quern
