#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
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

/// Makes a tensor's rows from other tensors, when they are asked for. Several threads may call it at once.
struct RowMaker {
    /// Writes rows [first, first + count) as the tensor's type stores them. It may throw for damaged input.
    std::function<void(int64_t first, int64_t count, std::byte* rows)> make;
    /// Says that what those rows are made from need not stay resident.
    std::function<void(int64_t first, int64_t count)> release;
};

/// A tensor, row by row, where a row is its last axis. It is either stored, in a mapped file or in memory of its own,
/// or made on demand (made_rows.h), so that changing its form never takes a second copy. Cheap to copy.
struct Tensor {
    /// Holds a copy of the values.
    static Tensor of_floats(Shape shape, std::span<const float> values);

    std::string name;
    int part = 0;           ///< Its place in a stack of matrices that share the name.
    std::string type_name;  ///< As its file calls it, also when quern cannot run it.
    TensorType type = TensorType::F32;
    Shape shape;
    std::span<const std::byte> bytes;  ///< Empty if the rows are made, and for a type of unknown size.
    std::shared_ptr<const Mapping> file;
    std::shared_ptr<const std::vector<std::byte>> memory;
    std::shared_ptr<const RowMaker> maker;

    int64_t elements() const;
    int64_t rows() const;
    int64_t columns() const { return shape.empty() ? 1 : shape.back(); }
    size_t row_size() const { return row_bytes(type, columns()); }
    bool is_runnable() const { return block_size(type).has_value(); }

    /// Stored rows where they lie, or made ones in `buffer`.
    std::span<const std::byte> read_rows(int64_t first, int64_t count, std::vector<std::byte>& buffer) const;
    /// Says that some rows have been copied elsewhere, and need not stay resident.
    void release_rows(int64_t first, int64_t count) const;
    /// `values` holds one row, or several whole ones from `row` on.
    void decode_row(int64_t row, std::span<float> values) const;
    /// Every value. The rows are then released.
    std::vector<float> decode_all() const;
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
