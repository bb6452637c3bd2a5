#include "checkpoint/tensor.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/checked.h"
#include "base/mapping.h"
#include "quant/decode.h"

namespace quern {

Tensor Tensor::of_floats(Shape shape, std::span<const float> values) {
    const std::span<const std::byte> bytes = std::as_bytes(values);
    Tensor tensor;
    tensor.shape = std::move(shape);
    tensor.memory = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
    tensor.bytes = *tensor.memory;
    return tensor;
}

int64_t Tensor::elements() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

void Tensor::decode_row(int64_t row, std::span<float> values) const {
    if (!transposed) return decode(type, &bytes[row * row_bytes(type, shape.back())], values);
    const size_t element = row_bytes(type, 1);
    for (size_t column = 0; column < values.size(); ++column)
        decode(type, &bytes[(column * shape[0] + row) * element], values.subspan(column, 1));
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

void require_runnable(const Tensor& tensor, const std::string& origin) {
    if (tensor.is_runnable()) return;
    fail("{}: tensor {} is stored as {}, which quern cannot run; use a file in {}", origin, quote(tensor.name),
         quote(tensor.type_name), runnable_type_names());
}

void require_contiguous(const TensorMap& tensors, const Mapping& file, size_t alignment, const std::string& origin) {
    std::vector<const Tensor*> in_order;
    for (const auto& [name, tensor] : tensors) {
        if (tensor.file.get() == &file && tensor.elements() > 0) in_order.push_back(&tensor);
    }
    std::ranges::sort(in_order, {}, [](const Tensor* tensor) { return tensor->bytes.data(); });
    for (size_t i = 1; i < in_order.size(); ++i) {
        const Tensor& before = *in_order[i - 1];
        const ptrdiff_t gap = in_order[i]->bytes.data() - std::to_address(before.bytes.end());
        // The size of a type that quern cannot run is not known.
        if (gap < 0 || (before.is_runnable() && std::cmp_greater_equal(gap, alignment))) {
            fail("{} is corrupt: tensor {} does not end where {} begins; fetch the file again", origin,
                 quote(before.name), quote(in_order[i]->name));
        }
    }
}

void insert_unique(TensorMap& tensors, Tensor tensor, const std::string& origin) {
    std::string name = tensor.name;
    if (tensors.contains(name)) fail("{} repeats the tensor {}; fetch the model again", origin, quote(name));
    tensors.emplace(std::move(name), std::move(tensor));
}

}  // namespace quern
