#include "quantize/write_model.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/finite.h"
#include "base/rounding.h"
#include "checkpoint/gguf_writer.h"
#include "quant/decode.h"
#include "quantize/for_each_row.h"
#include "quantize/made_in_order.h"

namespace quern {

namespace {

/// Adjacent rows of one tensor.
struct Piece {
    const Tensor* tensor;
    int64_t first;
    int64_t count;
};

struct MadePiece {
    std::vector<std::byte> buffer;
    std::span<const std::byte> bytes;  ///< In `buffer`, or where a stored tensor lies.
    Deviation deviation;
};

std::vector<Piece> cut_into_pieces(std::span<const Tensor* const> tensors) {
    constexpr int64_t kPieceWeights = int64_t{1} << 19;
    std::vector<Piece> pieces;
    for (const Tensor* tensor : tensors) {
        if (tensor->elements() == 0) continue;
        const int64_t rows = divide_up(kPieceWeights, tensor->columns());
        for (int64_t first = 0; first < tensor->rows(); first += rows)
            pieces.push_back({tensor, first, std::min(rows, tensor->rows() - first)});
    }
    return pieces;
}

/// Encoding refuses these, but a tensor that keeps its type is only copied.
void require_finite(const Tensor& tensor, std::span<const std::byte> bytes) {
    if (is_quantized(tensor.type)) return;
    std::vector<float> values(bytes.size() / row_bytes(tensor.type, 1));
    decode(tensor.type, bytes.data(), values);
    if (!all_finite(values))
        fail("in tensor {}, a weight is NaN or infinite; the model is damaged, so fetch it again", quote(tensor.name));
}

Deviation compare(const Piece& piece, std::span<const std::byte> bytes, const Tensor& original) {
    std::vector<float> found(original.columns());
    Deviation deviation;
    for_each_row(original, piece.first, piece.count, [&](int64_t row, std::span<const float> values) {
        decode(piece.tensor->type, &bytes[(row - piece.first) * piece.tensor->row_size()], found);
        for (size_t column = 0; column < found.size(); ++column) {
            const double value = values[column];
            const double miss = found[column] - value;
            deviation += {miss * miss, value * value};
        }
    });
    return deviation;
}

}  // namespace

Deviation& Deviation::operator+=(const Deviation& other) {
    squared_misses += other.squared_misses;
    squared_values += other.squared_values;
    return *this;
}

double Deviation::relative() const { return squared_misses == 0 ? 0 : std::sqrt(squared_misses / squared_values); }

std::vector<const Tensor*> in_file_order(const Checkpoint& gguf) {
    std::vector<const Tensor*> tensors;
    for (const auto& [name, tensor] : gguf.tensors) tensors.push_back(&tensor);
    std::ranges::stable_sort(
        tensors, [](const Tensor* a, const Tensor* b) { return ::strverscmp(a->name.c_str(), b->name.c_str()) < 0; });
    return tensors;
}

std::map<std::string, Deviation> write_model(const Checkpoint& gguf, const std::filesystem::path& path,
                                             const WriteOptions& options) {
    const std::vector<const Tensor*> tensors = in_file_order(gguf);
    std::vector<GgufWriter::Declaration> declarations;
    uint64_t total = 0;
    for (const Tensor* tensor : tensors) {
        declarations.push_back({tensor->name, tensor->type, tensor->shape});
        total += stored_bytes(*tensor);
    }
    GgufWriter writer(path, gguf.settings, declarations);

    const std::vector<Piece> pieces = cut_into_pieces(tensors);
    MadeInOrder<MadePiece> made_pieces(pieces.size(), options.threads, [&](size_t index) {
        const Piece& piece = pieces[index];
        MadePiece made;
        made.bytes = piece.tensor->read_rows(piece.first, piece.count, made.buffer);
        require_finite(*piece.tensor, made.bytes);
        if (options.original != nullptr)
            made.deviation = compare(piece, made.bytes, options.original->tensors.at(piece.tensor->name));
        return made;
    });

    std::map<std::string, Deviation> deviations;
    uint64_t done = 0;
    for (const Piece& piece : pieces) {
        const MadePiece made = made_pieces.take();
        writer.write(made.bytes);
        piece.tensor->release_rows(piece.first, piece.count);
        deviations[piece.tensor->name] += made.deviation;
        done += made.bytes.size();
        if (options.on_progress) options.on_progress(done, total);
    }
    writer.publish();
    return deviations;
}

}  // namespace quern
