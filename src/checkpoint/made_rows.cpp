#include "checkpoint/made_rows.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/half.h"

namespace quern {

namespace {

void copy_rows(const Tensor& tensor, int64_t first, int64_t count, std::byte* rows) {
    if (tensor.maker) return tensor.maker->make(first, count, rows);
    std::copy_n(&tensor.bytes[first * tensor.row_size()], count * tensor.row_size(), rows);
}

/// Calls `visit(run, first row in it, count, rows before)` for each run of `length` rows that some rows overlap.
void for_each_run(int64_t length, int64_t first, int64_t count, auto visit) {
    for (int64_t done = 0; done < count;) {
        const int64_t row = (first + done) % length;
        const int64_t taken = std::min(count - done, length - row);
        visit((first + done) / length, row, taken, done);
        done += taken;
    }
}

Tensor in_memory(const Tensor& tensor) {
    auto memory = std::make_shared<std::vector<std::byte>>();
    Tensor stored = tensor;
    stored.bytes = tensor.read_rows(0, tensor.rows(), *memory);
    stored.memory = std::move(memory);
    stored.maker = nullptr;
    tensor.release_rows(0, tensor.rows());
    return stored;
}

}  // namespace

Tensor made_from(const Tensor& source, TensorType type, Shape shape, RowMaker maker) {
    Tensor tensor;
    tensor.name = source.name;
    tensor.part = source.part;
    tensor.type = type;
    tensor.type_name = type_name(type);
    tensor.shape = std::move(shape);
    tensor.maker = std::make_shared<const RowMaker>(std::move(maker));
    return tensor;
}

Tensor made_row_by_row(const Tensor& source, TensorType type, decltype(RowMaker::make) make) {
    return made_from(source, type, source.shape,
                     {std::move(make), [=](int64_t first, int64_t count) { source.release_rows(first, count); }});
}

Tensor reshaped(const Tensor& tensor, Shape shape) {
    Tensor result = tensor;
    result.shape = std::move(shape);
    QUERN_ASSERT(result.elements() == tensor.elements());
    if (result.columns() == tensor.columns()) return result;
    // A row that starts with a header of its own cannot be cut or joined as it is.
    if (stored_bytes(result) != stored_bytes(tensor)) return reshaped(scaled(tensor, 1), result.shape);
    return tensor.maker ? reshaped(in_memory(tensor), result.shape) : result;
}

Tensor some_rows(const Tensor& tensor, int64_t first, int64_t count) {
    QUERN_ASSERT(first >= 0 && first + count <= tensor.rows());
    if (tensor.maker) {
        return made_from(tensor, tensor.type, {count, tensor.columns()},
                         {[=](int64_t row, int64_t rows, std::byte* to) { copy_rows(tensor, first + row, rows, to); },
                          [=](int64_t row, int64_t rows) { tensor.release_rows(first + row, rows); }});
    }
    Tensor part = tensor;
    part.shape = {count, tensor.columns()};
    part.bytes = tensor.bytes.subspan(first * tensor.row_size(), count * tensor.row_size());
    return part;
}

Tensor some_columns(const Tensor& tensor, int64_t first, int64_t count) {
    const BlockSize block = block_size(tensor.type).value();
    QUERN_ASSERT(first % block.weights == 0 && count % block.weights == 0 && first + count <= tensor.columns());
    const size_t start = row_bytes(tensor.type, first);
    const size_t end = row_bytes(tensor.type, first + count);
    const auto make = [=](int64_t first_row, int64_t rows, std::byte* to) {
        std::vector<std::byte> buffer;
        const std::byte* from = tensor.read_rows(first_row, rows, buffer).data();
        for (int64_t row = 0; row < rows; ++row, from += tensor.row_size())
            to = std::copy(from + start, from + end, std::copy_n(from, block.header_bytes, to));
    };
    return made_from(tensor, tensor.type, {tensor.rows(), count},
                     {make, [=](int64_t row, int64_t rows) { tensor.release_rows(row, rows); }});
}

Tensor transposed(const Tensor& tensor) {
    QUERN_ASSERT(tensor.shape.size() >= 2);
    // Every new row reads from all the old ones.
    if (is_quantized(tensor.type)) return transposed(scaled(tensor, 1));
    if (tensor.maker) return transposed(in_memory(tensor));

    Shape shape = tensor.shape;
    std::swap(shape.end()[-1], shape.end()[-2]);
    const int64_t rows = tensor.columns();  // of one new matrix
    const int64_t columns = shape.back();
    const size_t element = row_bytes(tensor.type, 1);
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        for_each_run(rows, first, count, [&](int64_t matrix, int64_t row, int64_t taken, int64_t done) {
            for (int64_t column = 0; column < columns; ++column) {
                const std::byte* from = &tensor.bytes[((matrix * columns + column) * rows + row) * element];
                for (int64_t i = 0; i < taken; ++i)
                    std::memcpy(to + ((done + i) * columns + column) * element, from + i * element, element);
            }
        });
    };
    const auto release = [=](int64_t first, int64_t count) {
        for_each_run(rows, first, count, [&](int64_t matrix, int64_t row, int64_t taken, int64_t /*done*/) {
            if (row + taken == rows) tensor.release_rows(matrix * columns, columns);
        });
    };
    return made_from(tensor, tensor.type, std::move(shape), {make, release});
}

Tensor reordered(const Tensor& tensor, std::vector<int> order) {
    const Shape shape = std::ssize(order) == tensor.rows() ? tensor.shape : Shape{std::ssize(order), tensor.columns()};
    const auto shared = std::make_shared<const std::vector<int>>(std::move(order));
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        for (int64_t i = 0; i < count; ++i) copy_rows(tensor, (*shared)[first + i], 1, to + i * tensor.row_size());
    };
    const auto release = [=](int64_t first, int64_t count) {
        if (count == 0) return;
        const auto [lowest, highest] = std::ranges::minmax(std::span(*shared).subspan(first, count));
        tensor.release_rows(lowest, highest - lowest + 1);
    };
    return made_from(tensor, tensor.type, shape, {make, release});
}

Tensor with_columns(const Tensor& tensor, std::vector<int> order) {
    QUERN_ASSERT(std::ssize(order) == tensor.columns());
    if (is_quantized(tensor.type)) return with_columns(scaled(tensor, 1), std::move(order));
    const size_t element = row_bytes(tensor.type, 1);
    const auto make = [=, order = std::move(order)](int64_t first, int64_t count, std::byte* to) {
        std::vector<std::byte> buffer;
        for (int64_t row = first; row < first + count; ++row) {
            const std::span<const std::byte> from = tensor.read_rows(row, 1, buffer);
            for (const int column : order) to = std::copy_n(&from[column * element], element, to);
        }
    };
    return made_row_by_row(tensor, tensor.type, make);
}

Tensor stacked(std::vector<Tensor> parts) {
    QUERN_ASSERT(!parts.empty());
    if (std::ranges::count(parts, parts.front().type, &Tensor::type) != std::ssize(parts)) {
        for (Tensor& part : parts) part = scaled(part, 1);
    }
    const Tensor front = parts.front();
    Shape shape = front.shape;
    shape.insert(shape.begin(), std::ssize(parts));
    const auto shared = std::make_shared<const std::vector<Tensor>>(std::move(parts));
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        for_each_run(front.rows(), first, count, [&](int64_t part, int64_t row, int64_t taken, int64_t done) {
            copy_rows((*shared)[part], row, taken, to + done * front.row_size());
        });
    };
    const auto release = [=](int64_t first, int64_t count) {
        for_each_run(front.rows(), first, count, [&](int64_t part, int64_t row, int64_t taken, int64_t /*done*/) {
            (*shared)[part].release_rows(row, taken);
        });
    };
    return made_from(front, front.type, std::move(shape), {make, release});
}

Tensor zeros(Shape shape) {
    const size_t size = row_bytes(TensorType::F32, shape.back());
    return made_from({}, TensorType::F32, std::move(shape),
                     {[=](int64_t /*first*/, int64_t count, std::byte* to) { std::memset(to, 0, count * size); },
                      [](int64_t /*first*/, int64_t /*count*/) {}});
}

Tensor unquantized(const Tensor& tensor) {
    if (!is_quantized(tensor.type)) return tensor;
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        std::vector<float> values(count * tensor.columns());
        tensor.decode_row(first, values);
        std::vector<uint16_t> halves(values.size());
        std::ranges::transform(values, halves.begin(), [](float value) { return float_to_half(value); });
        std::ranges::copy(std::as_bytes(std::span(halves)), to);
    };
    return made_row_by_row(tensor, TensorType::F16, make);
}

Tensor scaled(const Tensor& tensor, float factor) {
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        std::vector<float> values(count * tensor.columns());
        tensor.decode_row(first, values);
        for (float& value : values) value *= factor;
        std::ranges::copy(std::as_bytes(std::span(values)), to);
    };
    return made_row_by_row(tensor, TensorType::F32, make);
}

}  // namespace quern
