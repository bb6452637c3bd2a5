#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <utility>

#include "base/files.h"

namespace quern {

/// Owns a range of address space: a read-only file, or zeroed memory that costs nothing until it is touched.
class Mapping {
public:
    static Mapping of_file(const std::filesystem::path& path);
    /// Aligned for huge pages, and asks the kernel for them.
    static Mapping of_zeros(size_t size);
    /// The first `period` bytes of `file`, a whole number of pages, over and over. It acts as a file of `size` bytes.
    static Mapping of_repeats(const FileDescriptor& file, size_t period, size_t size);

    Mapping() = default;
    Mapping(Mapping&& other) noexcept { *this = std::move(other); }
    Mapping& operator=(Mapping&& other) noexcept {
        std::swap(whole_, other.whole_);
        std::swap(bytes_, other.bytes_);
        std::swap(file_, other.file_);
        return *this;
    }
    ~Mapping();

    std::byte* data() const { return bytes_.data(); }
    std::span<const std::byte> bytes() const { return bytes_; }

    /// Takes a part, and up to a huge page on either side, out of resident memory. A file stays readable, and memory
    /// goes back to zeros.
    void evict(std::span<const std::byte> part) const;
    /// The same for only the system's pages that lie wholly within the part.
    void discard(std::span<const std::byte> part) const;
    /// Keeps each page in memory from when it is first touched.
    void lock() const;

    /// What `read` needs for a part of this size.
    static size_t room_to_read(size_t size);
    /// Copies a part of a file to somewhere in `buffer`, which starts a page, and leaves none of it in the system's
    /// cache. Of any other mapping, it gives the part itself. Several threads may call it at once.
    std::span<const std::byte> read(std::span<const std::byte> part, std::span<std::byte> buffer) const;
    /// Takes a whole file out of resident memory, and out of the system's cache where no other program maps it.
    void uncache() const;

private:
    std::span<std::byte> whole_;  // as mapped
    std::span<std::byte> bytes_;  // without the alignment slack
    FileDescriptor file_{-1};
};

}  // namespace quern
