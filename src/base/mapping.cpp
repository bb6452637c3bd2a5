#include "base/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "base/checked.h"
#include "base/rounding.h"

namespace quern {

namespace {
constexpr size_t kHugePage = size_t{2} << 20;
/// Every disk's block divides this, as reads that pass the cache by must.
constexpr size_t kDiskBlock = 4096;
}  // namespace

Mapping Mapping::of_file(const std::filesystem::path& path) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    FileDescriptor file = FileDescriptor::open(path, O_RDONLY | O_NONBLOCK);
    struct stat status {};
    if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
        fail("{} is not a regular file; check the path", path.string());
    }
    Mapping mapping;
    if (status.st_size == 0) return mapping;
    const auto size = static_cast<size_t>(status.st_size);
    void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
    if (address == MAP_FAILED) fail("cannot map {}: {}", path.string(), last_system_error());
    mapping.whole_ = mapping.bytes_ = {static_cast<std::byte*>(address), size};
    ::fcntl(file.get(), F_SETFL, O_DIRECT);  // for `read`, which does without it where it is refused
    mapping.file_ = std::move(file);
    return mapping;
}

Mapping Mapping::of_zeros(size_t size) {
    const size_t padded = checked_add(size, kHugePage, "the memory needed");
    void* address = ::mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) {
        fail("cannot reserve {} MB of memory: {}; try a smaller context (-c) or model", size / 1'000'000,
             last_system_error());
    }
    Mapping mapping;
    mapping.whole_ = {static_cast<std::byte*>(address), padded};
    const auto start = reinterpret_cast<uintptr_t>(address);
    mapping.bytes_ = mapping.whole_.subspan(round_up(start, kHugePage) - start, size);
    ::madvise(mapping.data(), size, MADV_HUGEPAGE);  // only a hint, so failure is harmless
    return mapping;
}

Mapping Mapping::of_repeats(const FileDescriptor& file, size_t period, size_t size) {
    const auto map = [size](void* at, size_t length, int protection, int flags, int descriptor) {
        void* address = ::mmap(at, length, protection, flags, descriptor, 0);
        if (address == MAP_FAILED)
            fail("cannot map {} MB: {}; try a smaller model", size / 1'000'000, last_system_error());
        return std::span(static_cast<std::byte*>(address), length);
    };
    Mapping mapping;
    mapping.whole_ = mapping.bytes_ = map(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    for (size_t offset = 0; offset < size; offset += period) {
        map(mapping.data() + offset, std::min(period, size - offset), PROT_READ, MAP_SHARED | MAP_FIXED, file.get());
    }
    return mapping;
}

Mapping::~Mapping() {
    if (!whole_.empty()) ::munmap(whole_.data(), whole_.size());
}

void Mapping::evict(std::span<const std::byte> part) const {
    // A fault may map up to a huge page of its neighbours, so widen the range or those would pile up.
    const auto offset = static_cast<size_t>(part.data() - whole_.data());
    const size_t begin = offset / kHugePage * kHugePage;
    const size_t end = std::min(round_up(offset + part.size(), kHugePage), whole_.size());
    ::madvise(whole_.data() + begin, end - begin, MADV_DONTNEED);
}

void Mapping::discard(std::span<const std::byte> part) const {
    const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
    const auto offset = static_cast<size_t>(part.data() - whole_.data());
    const size_t begin = round_up(offset, page);
    const size_t end = (offset + part.size()) / page * page;
    if (begin < end) ::madvise(whole_.data() + begin, end - begin, MADV_DONTNEED);
}

void Mapping::lock() const {
    if (::mlock2(data(), bytes_.size(), MLOCK_ONFAULT) == 0) return;
    fail("cannot lock {} MB of memory: {}; raise the limit with 'ulimit -l', or leave out --mlock",
         divide_up(bytes_.size(), size_t{1'000'000}), last_system_error());
}

size_t Mapping::room_to_read(size_t size) { return round_up(size, kDiskBlock) + kDiskBlock; }

std::span<const std::byte> Mapping::read(std::span<const std::byte> part, std::span<std::byte> buffer) const {
    if (file_.get() < 0) return part;
    const auto offset = static_cast<size_t>(part.data() - whole_.data());
    const size_t lead = offset % kDiskBlock;
    const size_t length = round_up(lead + part.size(), kDiskBlock);
    QUERN_ASSERT(length <= buffer.size());
    const auto start = static_cast<off_t>(offset - lead);
    for (size_t done = 0; done < lead + part.size();) {
        const ssize_t count = ::pread(file_.get(), &buffer[done], length - done, start + static_cast<off_t>(done));
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) {
            fail("cannot read the model's file: {}; check its disk, and load the model again",
                 count < 0 ? last_system_error() : "it has become shorter");
        }
        done += count;
    }
    if ((::fcntl(file_.get(), F_GETFL) & O_DIRECT) == 0)
        ::posix_fadvise(file_.get(), start, static_cast<off_t>(length), POSIX_FADV_DONTNEED);
    return buffer.subspan(lead, part.size());
}

void Mapping::uncache() const {
    if (file_.get() < 0) return;
    evict(bytes_);
    ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace quern
