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

int64_t Tensor::rows() const {
    return shape.empty() ? 1 : std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies<>());
}

std::span<const std::byte> Tensor::read_rows(int64_t first, int64_t count, std::vector<std::byte>& buffer) const {
    QUERN_ASSERT(first >= 0 && first + count <= rows());
    if (!maker) return bytes.subspan(first * row_size(), count * row_size());
    buffer.resize(count * row_size());
    maker->make(first, count, buffer.data());
    return buffer;
}

void Tensor::release_rows(int64_t first, int64_t count) const {
    if (maker) return maker->release(first, count);
    if (file) file->evict(bytes.subspan(first * row_size(), count * row_size()));
}

void Tensor::decode_row(int64_t row, std::span<float> values) const {
    if (values.empty()) return;
    QUERN_ASSERT(std::ssize(values) % columns() == 0);
    const int64_t count = std::ssize(values) / columns();
    const size_t size = row_size();
    std::vector<std::byte> buffer;
    const std::span<const std::byte> stored = read_rows(row, count, buffer);
    for (int64_t i = 0; i < count; ++i) decode(type, &stored[i * size], values.subspan(i * columns(), columns()));
}

std::vector<float> Tensor::decode_all() const {
    std::vector<float> values(elements());
    decode_row(0, values);
    release_rows(0, rows());
    return values;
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
    if (is_internal(tensor.type) && !tensor.maker && !tensor.memory) {
        fail("tensor {} is {}, which no file may hold; use one of {}", quote(tensor.name), type_name(tensor.type),
             runnable_type_names());
    }
    if (tensor.columns() % block->weights != 0) {
        // ik_llama.cpp can end these types' rows with a part of a block.
        const bool may_be_sound =
            (tensor.type == TensorType::IQ3_KT || tensor.type == TensorType::IQ4_KT) && tensor.columns() % 32 == 0;
        fail("tensor {} has rows of {}, which do not divide into {} blocks of {}; {}", quote(tensor.name),
             tensor.columns(), tensor.type_name, block->weights,
             may_be_sound ? "use a file in another type" : "fetch the file again");
    }
    return checked_add(checked_mul(elements / block->weights, block->bytes, what),
                       checked_mul(tensor.rows(), block->header_bytes, what), what);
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
        // A tensor of an unknown type has no bytes.
        if (gap < 0 || (!before.bytes.empty() && std::cmp_greater_equal(gap, alignment))) {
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
