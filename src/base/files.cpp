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
}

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
            fail("cannot read {}: {}", name, last_system_error());
        }
    }
}

void write_all(int descriptor, std::string_view bytes, std::string_view name) {
    while (!bytes.empty()) {
        const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
        if (count >= 0) {
            bytes.remove_prefix(static_cast<size_t>(count));
        } else if (errno != EINTR) {
            fail("cannot write {}: {}", name, last_system_error());
        }
    }
}

std::string read_file(const std::filesystem::path& path) {
    return read_all(FileDescriptor::open(path, O_RDONLY).get(), path.string());
}

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)),
      temporary_(fmt::format("{}.{}.partial", path_.string(), ::gettid())),
      file_(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kModeBeforeUmask)) {
    if (file_.get() < 0) {
        fail("cannot write {}: {}; check that its folder exists and is writable", path_.string(), last_system_error());
    }
}

AtomicFile::~AtomicFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) { write_all(file_.get(), bytes, path_.string()); }

void AtomicFile::publish() {
    if (::fsync(file_.get()) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
        fail("cannot write {}: {}", path_.string(), last_system_error());
    }
    temporary_.clear();
}

}  // namespace quern
