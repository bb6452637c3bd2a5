// Devices, memory, streams and graphs. EMULATED_GPUS lists each device's free bytes; the default is one of 2 GB.
// NOLINTBEGIN(readability-identifier-naming)
#include "cuda_runtime.h"

#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

struct EmulatedGraph {
    std::vector<std::function<void()>> work;
};

struct EmulatedStream {
    void drain() {
        for (const auto& work : std::exchange(pending.work, {})) work();
    }

    int device = 0;
    EmulatedGraph pending{};
    std::optional<EmulatedGraph> capture{};
};

namespace {

constexpr int kPinned = -1;
constexpr int kPageable = -2;
constexpr std::align_val_t kAlignment{256};

struct Allocation {
    size_t bytes;
    int device;
};

struct Driver {
    Driver() {
        const char* sizes = std::getenv("EMULATED_GPUS");
        std::istringstream items(sizes != nullptr ? sizes : "2000000000");
        for (std::string item; std::getline(items, item, ',');) free_bytes.push_back(std::stoull(item));
    }

    /// A device, kPinned or kPageable.
    int owner_of(const void* address) const {
        auto found = allocations.upper_bound(static_cast<const std::byte*>(address));
        if (found == allocations.begin()) return kPageable;
        --found;
        return address < found->first + found->second.bytes ? found->second.device : kPageable;
    }

    std::recursive_mutex mutex;
    std::vector<size_t> free_bytes;  // by device
    std::map<const std::byte*, Allocation> allocations;
    std::set<cudaStream_t> streams;
};

Driver& driver() {
    static auto* const the_driver = new Driver;  // which outlasts every static that holds a GPU
    return *the_driver;
}

thread_local int current_device = 0;

/// New memory is full of NaN, unless there is so much that filling it would slow the tests.
cudaError_t allocate(void** memory, size_t bytes, int device) {
    const std::scoped_lock lock(driver().mutex);
    if (device >= 0 && bytes > driver().free_bytes[device]) return cudaErrorMemoryAllocation;
    if (device >= 0) driver().free_bytes[device] -= bytes;
    *memory = ::operator new(bytes, kAlignment);
    if (bytes < size_t{16} << 20) std::memset(*memory, 0xFF, bytes);
    driver().allocations[static_cast<std::byte*>(*memory)] = {bytes, device};
    return cudaSuccess;
}

}  // namespace

cudaError_t emulation::enqueue(cudaStream_t stream, std::function<void()> work) {
    const std::scoped_lock lock(driver().mutex);
    if (stream->device != current_device) return cudaErrorInvalidResourceHandle;
    (stream->capture ? *stream->capture : stream->pending).work.push_back(std::move(work));
    return cudaSuccess;
}

cudaError_t emulation::launch(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                              std::function<void()> thread) {
    if (grid.x == 0 || block.x == 0 || block.x > 1024 || block.x % 32 != 0 || shared_bytes > 48 * 1024)
        return cudaErrorInvalidConfiguration;
    return enqueue(stream, [=, thread = std::move(thread)] { run_grid(grid.x, block.x, shared_bytes, thread); });
}

const char* cudaGetErrorString(cudaError_t error) {
    constexpr std::array kMeanings{"no error",
                                   "invalid argument",
                                   "out of memory",
                                   "invalid configuration",
                                   "a stream of another device",
                                   "not allowed while capturing",
                                   "no device",
                                   "a stub"};
    return kMeanings.at(error);
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
    *version = 13000;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
    *count = static_cast<int>(driver().free_bytes.size());
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
    *properties = {"Emulated GPU", 9, 0, 3};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= std::ssize(driver().free_bytes)) return cudaErrorInvalidValue;
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    const std::scoped_lock lock(driver().mutex);
    *free = *total = driver().free_bytes[current_device];
    return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) { return allocate(memory, bytes, current_device); }
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) { return allocate(memory, bytes, kPinned); }

/// As in CUDA, it first waits for all work.
cudaError_t cudaFree(void* memory) {
    const std::scoped_lock lock(driver().mutex);
    for (EmulatedStream* stream : driver().streams) stream->drain();
    const auto [bytes, device] = driver().allocations.extract(static_cast<std::byte*>(memory)).mapped();
    if (device >= 0) driver().free_bytes[device] += bytes;
    ::operator delete(memory, kAlignment);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
    const std::scoped_lock lock(driver().mutex);
    driver().streams.insert(*stream = new EmulatedStream{current_device});
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    const std::scoped_lock lock(driver().mutex);
    driver().streams.erase(stream);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    const std::scoped_lock lock(driver().mutex);
    if (stream->capture) return cudaErrorStreamCaptureUnsupported;
    stream->drain();
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
    return emulation::enqueue(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
    const std::scoped_lock lock(driver().mutex);
    const int target = driver().owner_of(to);
    const int source = driver().owner_of(from);
    const bool is_own =
        std::max(target, source) == stream->device && (target == source || std::min(target, source) < 0);
    if (!is_own || width > to_pitch || width > from_pitch || height == 0) return cudaErrorInvalidValue;
    if (stream->capture && (target == kPageable || source == kPageable)) return cudaErrorStreamCaptureUnsupported;
    return emulation::enqueue(stream, [=] {
        for (size_t row = 0; row < height; ++row)
            std::memcpy(static_cast<std::byte*>(to) + row * to_pitch,
                        static_cast<const std::byte*>(from) + row * from_pitch, width);
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
    if (stream->capture) return cudaErrorStreamCaptureUnsupported;
    stream->capture.emplace();
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    *graph = new EmulatedGraph(std::exchange(stream->capture, std::nullopt).value());
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long /*flags*/) {
    *made = new EmulatedGraph(*graph);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    return emulation::enqueue(stream, [graph] {
        for (const auto& work : graph->work) work();
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }
// NOLINTEND(readability-identifier-naming)
