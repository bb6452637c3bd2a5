// gpu.h over the CUDA runtime. A model may be loaded on one thread and run on another, so each call first makes its
// device the current one.
#include <algorithm>
#include <type_traits>

#include "backend/cuda/device/cublas_library.h"
#include "backend/cuda/device/kernels.h"
#include "backend/cuda/device/nccl_library.h"
#include "backend/cuda/gpu.h"
#include "base/byte_size.h"
#include "base/error.h"

namespace quern::cuda {

namespace {

template <class Pointer>
using Owned = std::shared_ptr<std::remove_pointer_t<Pointer>>;

void check(int device, cudaError_t status, const char* action) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or a later call would report it again
    fail("CUDA{} cannot {}: {}; try --device cpu", device, action, cudaGetErrorString(status));
}

void choose(int device) { check(device, cudaSetDevice(device), "be used"); }

class CudaQueue : public Queue {
public:
    CudaQueue(int device, std::shared_ptr<const Cublas> cublas) : device_(device), cublas_(std::move(cublas)) {
        choose(device_);
        cudaStream_t stream = nullptr;
        check(device_, cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "start a stream");
        stream_.reset(stream, cudaStreamDestroy);
        if (!cublas_) return;
        cublasHandle_t handle = nullptr;
        check_cublas(cublas_->create(&handle));
        handle_.reset(handle, cublas_->destroy);
        check_cublas(cublas_->set_stream(handle, stream));
        // With a workspace of its own, cuBLAS allocates nothing in a step, and gives the same bits on every run.
        constexpr size_t kWorkspaceBytes = size_t{32} << 20;
        check_cublas(cublas_->set_workspace(handle, CudaQueue::allocate(kWorkspaceBytes), kWorkspaceBytes));
    }

    ~CudaQueue() override {
        cudaSetDevice(device_);
        cudaStreamSynchronize(stream_.get());
    }

    std::byte* allocate(size_t bytes) override {
        choose(device_);
        void* memory = nullptr;
        const cudaError_t status = cudaMalloc(&memory, bytes);
        if (status == cudaErrorMemoryAllocation) {
            cudaGetLastError();
            fail("CUDA{} has no room for another {}; lower -c or -ngl, or close other programs that use it", device_,
                 format_bytes(bytes));
        }
        check(device_, status, "allocate memory");
        memory_.emplace_back(memory, cudaFree);
        return static_cast<std::byte*>(memory);
    }

    void fill(std::byte* to, size_t bytes, uint8_t value) override {
        check(device_, cudaMemsetAsync(to, value, bytes, stream()), "fill memory");
    }

    void copy(void* to, const void* from, size_t bytes) override {
        if (bytes > 0) check(device_, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copy");
    }

    void copy_rows(Target to, Source from, size_t row_bytes, int rows) override {
        if (rows == 1) return copy(to.data, from.data, row_bytes);
        check(
            device_,
            cudaMemcpy2DAsync(to.data, to.stride, from.data, from.stride, row_bytes, rows, cudaMemcpyDefault, stream()),
            "copy");
    }

    void launch(const Launch& launch) override {
        std::visit([this](const auto& work) { enqueue(work); }, launch);
    }

    Replay record(const std::function<void()>& enqueue) override {
        // Relaxed, because another thread may be loading a model meanwhile.
        check(device_, cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "record a step");
        // A fault that is not the recording's own will come again when the work is launched without one.
        bool is_whole = true;
        try {
            enqueue();
        } catch (const std::exception&) {
            is_whole = false;
        }
        cudaGraph_t graph = nullptr;
        cudaGraphExec_t made = nullptr;
        is_whole = cudaStreamEndCapture(stream_.get(), &graph) == cudaSuccess && is_whole &&
                   cudaGraphInstantiate(&made, graph, 0) == cudaSuccess;
        if (graph != nullptr) cudaGraphDestroy(graph);
        if (!is_whole) {
            cudaGetLastError();
            return {};
        }
        return [this, step = Owned<cudaGraphExec_t>(made, cudaGraphExecDestroy)] {
            check(device_, cudaGraphLaunch(step.get(), stream()), "replay a step");
        };
    }

    void finish() override { check(device_, cudaStreamSynchronize(stream()), "finish its work"); }

    cudaStream_t stream() const {
        choose(device_);
        return stream_.get();
    }

private:
    void check_cublas(cublasStatus_t status) const {
        if (status != CUBLAS_STATUS_SUCCESS)
            fail("CUDA{} cannot use cuBLAS: {}; try --device cpu", device_, cublas_->describe(status));
    }

    template <class Work>
    void enqueue(const Work& work) {
        check(device_, start(work, stream()), "start a kernel");
    }

    /// cuBLAS stores by columns, so it sees each matrix transposed, and computes y^T = weights x^T.
    void enqueue(const CublasProduct& product) {
        choose(device_);
        cudaDataType type = CUDA_R_32F;
        if (product.type != TensorType::F32) type = product.type == TensorType::F16 ? CUDA_R_16F : CUDA_R_16BF;
        const float one = 1;
        const float zero = 0;
        check_cublas(cublas_->gemm(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, product.outputs, product.rows,
                                   product.inputs, &one, product.weights, type, product.inputs, product.x, type,
                                   static_cast<int>(product.x_stride), &zero, product.y.data, CUDA_R_32F,
                                   static_cast<int>(product.y.stride), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    }

    int device_;
    std::shared_ptr<const Cublas> cublas_;
    Owned<cudaStream_t> stream_;
    std::vector<std::shared_ptr<void>> memory_;
    Owned<cublasHandle_t> handle_;
};

void check_nccl(const Nccl& nccl, int status) {
    if (status != Nccl::kSuccess) fail("NCCL failed: {}; set NCCL_DEBUG=WARN for more", nccl.describe(status));
}

class NcclTeam : public Team {
public:
    NcclTeam(int device, const TeamTicket& ticket, int member, int members, size_t values)
        : nccl_(open_nccl()), queue_(device, nullptr) {
        Nccl::Id id{};
        std::ranges::copy(ticket, id.bytes.begin());
        Nccl::Communicator* communicator = nullptr;
        check_nccl(*nccl_, nccl_->join(&communicator, members, id, member));
        communicator_.reset(communicator, nccl_->leave);
        values_ = queue_.allocate(sizeof(float) * std::max<size_t>(values, 1));
    }

    float* values() override { return reinterpret_cast<float*>(values_); }

    void sum(size_t count, bool has_term) override {
        if (!has_term) queue_.fill(values_, sizeof(float) * count, 0);
        check_nccl(*nccl_, nccl_->all_reduce(values_, values_, count, Nccl::kFloat, Nccl::kSum, communicator_.get(),
                                             queue_.stream()));
        queue_.finish();
    }

private:
    std::shared_ptr<const Nccl> nccl_;
    CudaQueue queue_;
    std::shared_ptr<Nccl::Communicator> communicator_;
    std::byte* values_ = nullptr;
};

class CudaGpu : public Gpu {
public:
    CudaGpu(Facts facts, std::shared_ptr<const Cublas> cublas) : Gpu(std::move(facts)), cublas_(std::move(cublas)) {}

    size_t free_bytes() const override {
        choose(facts().index);
        size_t free = 0;
        size_t total = 0;
        check(facts().index, cudaMemGetInfo(&free, &total), "measure its memory");
        return free;
    }

    std::unique_ptr<Queue> open_queue() const override { return std::make_unique<CudaQueue>(facts().index, cublas_); }

    std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const override {
        choose(facts().index);
        void* memory = nullptr;
        check(facts().index, cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "pin host memory");
        return {static_cast<std::byte*>(memory), cudaFreeHost};
    }

    bool can_join_teams() const override { return open_nccl() != nullptr; }

    TeamTicket start_team() const override {
        const std::shared_ptr<const Nccl> nccl = open_nccl();
        Nccl::Id id{};
        check_nccl(*nccl, nccl->make_id(&id));
        return {id.bytes.begin(), id.bytes.end()};
    }

    std::unique_ptr<Team> join_team(const TeamTicket& ticket, int member, int members, size_t values) const override {
        return std::make_unique<NcclTeam>(facts().index, ticket, member, members, values);
    }

private:
    std::shared_ptr<const Cublas> cublas_;
};

}  // namespace

FoundGpus find_gpus() {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return {{}, "no NVIDIA driver is installed"};
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary) return {{}, "the NVIDIA driver sees no GPU"};
    if (status != cudaSuccess) return {{}, cudaGetErrorString(status), true};

    constexpr int kTuring = 75;
    const std::shared_ptr<const Cublas> cublas = open_cublas();
    FoundGpus found;
    for (int index = 0; index < count; ++index) {
        cudaDeviceProp properties{};
        if (cudaGetDeviceProperties(&properties, index) != cudaSuccess) continue;
        const Gpu::Facts facts{index, properties.name, 10 * properties.major + properties.minor,
                               properties.multiProcessorCount, cublas != nullptr};
        if (facts.capability >= kTuring) found.gpus.push_back(std::make_shared<CudaGpu>(facts, cublas));
    }
    if (found.gpus.empty()) return {{}, "no GPU is as new as Turing (GTX 16, RTX 20)", true};
    return found;
}

}  // namespace quern::cuda
