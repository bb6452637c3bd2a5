#include "hub/blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <thread>

#include "base/error.h"
#include "base/files.h"

namespace quern::hub {

namespace fs = std::filesystem;

namespace {

using OnBytes = std::function<void(uint64_t)>;

/// SHA-256 for a file in large-file storage, and otherwise git's SHA-1 of a blob object.
class Checksum {
public:
    explicit Checksum(const RepoFile& file) {
        const bool is_git_object = file.sha256.empty();
        if (!context_ || EVP_DigestInit_ex(context_.get(), is_git_object ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
            fail("OpenSSL offers no SHA-1 or SHA-256 to verify downloads with; check its configuration");
        }
        if (is_git_object) add(fmt::format("blob {}", file.size) + '\0');
    }

    void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

    std::string finish() {
        std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
        unsigned size = 0;
        EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
        std::string hex;
        for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", digest[i]);
        return hex;
    }

private:
    std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

/// The same flock(2) that huggingface_hub takes. The kernel releases it however the process ends.
FileDescriptor take_lock(const fs::path& path, const std::function<void()>& while_waiting) {
    constexpr std::chrono::milliseconds kPoll{50};
    while (true) {
        fs::create_directories(path.parent_path());
        FileDescriptor lock = FileDescriptor::open(path, O_RDWR | O_CREAT);
        if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
            // A lock on a file that its last holder has just deleted would exclude nobody.
            struct stat status {};
            if (::fstat(lock.get(), &status) != 0 || status.st_nlink > 0) return lock;
        } else if (errno != EWOULDBLOCK && errno != EINTR) {
            // A file system without locks. Two writers then put the same bytes at the same offsets.
            return lock;
        }
        while_waiting();
        std::this_thread::sleep_for(kPoll);
    }
}

/// Reads the first `size` bytes, or as many as there are, and leaves the descriptor after them.
uint64_t add_existing_bytes(const FileDescriptor& partial, uint64_t size, Checksum& checksum) {
    std::string buffer(size_t{1} << 20, '\0');
    uint64_t done = 0;
    while (done < size) {
        const ssize_t count = ::read(partial.get(), buffer.data(), std::min<uint64_t>(buffer.size(), size - done));
        if (count <= 0) break;
        checksum.add({buffer.data(), static_cast<size_t>(count)});
        done += count;
    }
    return done;
}

constexpr std::string_view kFullDiskRemedy =
    "free some disk space or set HF_HOME to a larger disk, then run again to resume";

/// Fills in the rest of the file at `path`, and tells whether the whole matches its checksum.
bool complete(HttpClient& http, const std::string& url, const RepoFile& file, const fs::path& path,
              const OnBytes& on_bytes) {
    if (size_or_zero(path) > file.size) return false;
    const FileDescriptor partial = FileDescriptor::open(path, O_RDWR | O_CREAT);
    Checksum checksum(file);
    on_bytes(size_or_zero(path));
    uint64_t done = add_existing_bytes(partial, size_or_zero(path), checksum);
    http.read(url, done, file.size, file.size, file.path, [&](std::string_view bytes) {
        write_all(partial.get(), bytes, path.string(), kFullDiskRemedy);
        checksum.add(bytes);
        done += bytes.size();
        on_bytes(done);
    });
    if (::fsync(partial.get()) != 0)
        fail("cannot write {}: {}; {}", path.string(), last_system_error(), kFullDiskRemedy);
    return checksum.finish() == file.blob();
}

}  // namespace

void download_blob(HttpClient& http, const std::string& url, const RepoFile& file, const RepoCache& cache,
                   const OnBytes& on_bytes) {
    const fs::path partial = cache.partial_blob(file);
    const FileDescriptor lock = take_lock(cache.lock_file(file), [&] {
        on_bytes(cache.has_blob(file) ? file.size : std::min(size_or_zero(partial), file.size));
    });
    if (cache.has_blob(file)) return;
    // After a mismatch, a resumed download gets a second try from the start: the fault may be in the old bytes.
    for (bool resumed = size_or_zero(partial) > 0; !complete(http, url, file, partial, on_bytes); resumed = false) {
        fs::remove(partial);
        if (!resumed) {
            fail(
                "the download of {} does not match its checksum and was discarded; run again, and if that fails too, "
                "check HF_ENDPOINT and the proxy settings",
                file.path);
        }
    }
    fs::rename(partial, cache.blob(file));
}

}  // namespace quern::hub
