#include "base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "base/error.h"

namespace quern {

namespace {

constexpr mode_t kModeBeforeUmask = 0666;
constexpr std::string_view kOwnDescriptors = "/proc/self/fd";

/// Something that must be written to and never replaced. A descriptor's name counts even if it leads to a plain file.
bool is_stream(const std::filesystem::path& path) {
    for (const std::string_view prefix : {"/dev/std", "/dev/fd/", "/proc/"}) {
        if (path.native().starts_with(prefix)) return true;
    }
    return std::filesystem::exists(path) && !std::filesystem::is_regular_file(path);
}

}  // namespace

FileDescriptor FileDescriptor::open(const std::filesystem::path& path, int flags) {
    FileDescriptor file(::open(path.c_str(), flags | O_CLOEXEC, kModeBeforeUmask));
    if (file.get() < 0)
        fail("cannot open {}: {}; check the path and its permissions", path.string(), last_system_error());
    return file;
}

FileDescriptor::~FileDescriptor() {
    if (descriptor_ >= 0) ::close(descriptor_);
}

std::string read_all(int descriptor, std::string_view name) {
    std::string bytes;
    std::array<char, 1 << 16> buffer{};
    while (true) {
        const ssize_t count = ::read(descriptor, buffer.data(), buffer.size());
        if (count == 0) return bytes;
        if (count > 0) {
            bytes.append(buffer.data(), static_cast<size_t>(count));
        } else if (errno != EINTR) {
            fail("cannot read {}: {}; check that it is a readable file", name, last_system_error());
        }
    }
}

void write_all(int descriptor, std::string_view bytes, std::string_view name, std::string_view remedy) {
    while (!bytes.empty()) {
        const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
        if (count >= 0) {
            bytes.remove_prefix(static_cast<size_t>(count));
        } else if (errno != EINTR) {
            fail("cannot write {}: {}; {}", name, last_system_error(), remedy);
        }
    }
}

std::string read_file(const std::filesystem::path& path) {
    return read_all(FileDescriptor::open(path, O_RDONLY).get(), path.string());
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : path_(path) {
    const auto open = [](const std::filesystem::path& at, int flags) {
        return FileDescriptor(::open(at.c_str(), flags | O_WRONLY | O_CLOEXEC, kModeBeforeUmask));
    };
    if (is_stream(path)) {
        file_ = open(path, O_APPEND);
    } else {
        path_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
        temporary_ = fmt::format("{}.{}.partial", path_.string(), ::gettid());
        if (std::filesystem::exists(kOwnDescriptors)) file_ = open(path_.parent_path(), O_TMPFILE);
        is_nameless_ = file_.get() >= 0;
        if (!is_nameless_) file_ = open(temporary_, O_CREAT | O_TRUNC);
    }
    if (file_.get() < 0) {
        fail("cannot write {}: {}; name a file in a folder that you can write to", path.string(), last_system_error());
    }
}

AtomicFile::~AtomicFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) { write_all(file_.get(), bytes, path_.string()); }

void AtomicFile::publish() {
    if (temporary_.empty()) return;
    const auto give_name = [&] {
        const std::string nameless = fmt::format("{}/{}", kOwnDescriptors, file_.get());
        ::unlink(temporary_.c_str());  // linkat does not replace
        return ::linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (::fsync(file_.get()) != 0 || (is_nameless_ && !give_name()) ||
        std::rename(temporary_.c_str(), path_.c_str()) != 0) {
        fail("cannot write {}: {}; check that there is room for it", path_.string(), last_system_error());
    }
    temporary_.clear();
}

}  // namespace quern
