#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "quant/tensor_type.h"

namespace quern {

class Mapping;

/// Sizes with the slowest axis first, as in PyTorch: a matrix is {rows, columns} = {outputs, inputs}.
using Shape = std::vector<int64_t>;

/// A tensor's bytes, row by row, kept alive in a mapped file or in memory of its own. Cheap to copy.
struct Tensor {
    /// Holds a copy of the values.
    static Tensor of_floats(Shape shape, std::span<const float> values);

    std::string name;
    std::string type_name;  ///< As its file calls it, also when quern cannot run it.
    TensorType type = TensorType::F32;
    Shape shape;
    std::span<const std::byte> bytes;  ///< Empty for a type that quern cannot run.
    /// The bytes run column by column instead. Only matrices of the float types are ever stored so.
    bool transposed = false;
    std::shared_ptr<const Mapping> file;
    std::shared_ptr<const std::vector<std::byte>> memory;

    int64_t elements() const;
    bool is_runnable() const { return block_size(type).has_value(); }
    /// Of a matrix. Unless that is transposed, `values` may run on over later rows.
    void decode_row(int64_t row, std::span<float> values) const;
    /// Says that `part` of `bytes` has been copied elsewhere, and need not stay resident.
    void evict(std::span<const std::byte> part) const;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

/// The bytes that a runnable tensor of this type and shape takes, with checked arithmetic.
uint64_t stored_bytes(const Tensor& tensor);

/// Refuses a tensor of the file `origin` whose type quern cannot run.
void require_runnable(const Tensor& tensor, const std::string& origin);

/// Refuses a file whose tensors overlap, or lie `alignment` or more apart. Either means that an offset, shape or type
/// is damaged, and the bytes would be misread.
void require_contiguous(const TensorMap& tensors, const Mapping& file, size_t alignment, const std::string& origin);

/// Adds a tensor read from the file `origin`, refusing a second one of the same name.
void insert_unique(TensorMap& tensors, Tensor tensor, const std::string& origin);

}  // namespace quern
