#include "checkpoint/tensor.h"

#include <functional>
#include <numeric>

#include "base/checked.h"
#include "base/mapping.h"

namespace quern {

int64_t Tensor::elements() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

void Tensor::evict(std::span<const std::byte> part) const {
    if (file) file->evict(part);
}

uint64_t stored_bytes(const Tensor& tensor) {
    const std::string what = "the size of tensor " + quote(tensor.name);
    uint64_t elements = 1;
    for (const int64_t size : tensor.shape) {
        elements = checked_mul(elements, checked_cast<uint64_t>(size, what), what);
        checked_cast<int64_t>(elements, what);
    }
    const std::optional<BlockSize> block = block_size(tensor.type);
    if (!block) return 0;
    const int64_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
    if (columns % block->weights != 0) {
        fail("tensor {} has rows of {}, which do not divide into {} blocks of {}; fetch the file again",
             quote(tensor.name), columns, tensor.type_name, block->weights);
    }
    return checked_mul(elements / block->weights, block->bytes, what);
}

void insert_unique(TensorMap& tensors, Tensor tensor, const std::string& origin) {
    std::string name = tensor.name;
    if (tensors.contains(name)) fail("{} repeats the tensor {}; fetch the model again", origin, quote(name));
    tensors.emplace(std::move(name), std::move(tensor));
}

}  // namespace quern
