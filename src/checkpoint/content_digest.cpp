#include "checkpoint/content_digest.h"

#include <algorithm>

namespace quern {

namespace {

void add_settings(Hasher& hasher, const Metadata& settings) {
    for (const auto& [key, value] : settings.entries()) {
        hasher.add(key);
        const auto add = [&]<class T>(const T& item) {
            if constexpr (!std::is_same_v<T, std::monostate>) hasher.add(item);
        };
        std::visit(add, value);
    }
}

/// Reads one piece in every `spacing`.
void add_tensor(Hasher& hasher, const Tensor& tensor, size_t piece_bytes, int64_t spacing) {
    hasher.add(tensor.name).add(tensor.type_name).add(tensor.shape);
    // One of a type that cannot be run is one that the family ignores.
    if (!tensor.is_runnable() || tensor.elements() == 0) return;
    const auto step = static_cast<int64_t>(std::max<size_t>(piece_bytes / tensor.row_size(), 1));
    std::vector<std::byte> buffer;
    for (int64_t first = 0; first < tensor.rows(); first += step * spacing) {
        const int64_t count = std::min(step, tensor.rows() - first);
        hasher.add_bytes(tensor.read_rows(first, count, buffer));
        tensor.release_rows(first, count);
    }
}

Digest digest_pieces(const Checkpoint& checkpoint, size_t piece_bytes, int64_t spacing) {
    Hasher hasher;
    add_settings(hasher, checkpoint.settings);
    for (const auto& [name, tensor] : checkpoint.tensors) add_tensor(hasher, tensor, piece_bytes, spacing);
    return hasher.digest();
}

}  // namespace

Digest content_digest(const Checkpoint& checkpoint) { return digest_pieces(checkpoint, size_t{16} << 20, 1); }

Digest sampled_digest(const Checkpoint& checkpoint, size_t most_bytes) {
    size_t bytes = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) bytes += stored_bytes(tensor);
    return digest_pieces(checkpoint, size_t{256} << 10, static_cast<int64_t>(1 + bytes / most_bytes));
}

}  // namespace quern
