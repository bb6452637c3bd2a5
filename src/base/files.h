#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace quern {

/// Owns a POSIX file descriptor.
class FileDescriptor {
public:
    /// open(2), with an error that names the path.
    static FileDescriptor open(const std::filesystem::path& path, int flags);

    explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
    FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
    FileDescriptor& operator=(FileDescriptor&& other) noexcept {
        std::swap(descriptor_, other.descriptor_);
        return *this;
    }
    ~FileDescriptor();

    int get() const { return descriptor_; }

private:
    int descriptor_;
};

/// Everything left in a descriptor. `name` stands for it in errors.
std::string read_all(int descriptor, std::string_view name);
void write_all(int descriptor, std::string_view bytes, std::string_view name,
               std::string_view remedy = "check that there is room for it");

std::string read_file(const std::filesystem::path& path);

/// A file that appears under its name whole or not at all. Without `publish` nothing is left behind, on most file
/// systems even if the process is killed. A link is followed, and a device or pipe is simply written to.
class AtomicFile {
public:
    explicit AtomicFile(const std::filesystem::path& path);
    AtomicFile(const AtomicFile&) = delete;
    AtomicFile& operator=(const AtomicFile&) = delete;
    ~AtomicFile();

    void write(std::string_view bytes);
    void publish();

private:
    std::filesystem::path path_;
    std::filesystem::path temporary_;  // empty if the bytes go straight to `path_`, or have been published
    bool is_nameless_ = false;         // until `publish` links it at `temporary_`
    FileDescriptor file_{-1};
};

}  // namespace quern
