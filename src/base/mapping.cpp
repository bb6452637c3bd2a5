#include "base/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/checked.h"
#include "base/files.h"
#include "base/rounding.h"

namespace quern {

namespace {
constexpr size_t kHugePage = size_t{2} << 20;
}

Mapping Mapping::of_file(const std::filesystem::path& path) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const FileDescriptor file = FileDescriptor::open(path, O_RDONLY | O_NONBLOCK);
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

}  // namespace quern
