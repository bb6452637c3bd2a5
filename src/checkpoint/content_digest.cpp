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

void add_tensor(Hasher& hasher, const Tensor& tensor) {
    hasher.add(tensor.name).add(tensor.type_name).add(tensor.shape);
    // One of a type that cannot be run is one that the family ignores.
    if (!tensor.is_runnable() || tensor.elements() == 0) return;
    constexpr size_t kBytesAtOnce = 16 << 20;
    const auto step = static_cast<int64_t>(std::max<size_t>(kBytesAtOnce / tensor.row_size(), 1));
    std::vector<std::byte> buffer;
    for (int64_t first = 0; first < tensor.rows(); first += step) {
        const int64_t count = std::min(step, tensor.rows() - first);
        hasher.add_bytes(tensor.read_rows(first, count, buffer));
        tensor.release_rows(first, count);
    }
}

}  // namespace

Digest content_digest(const Checkpoint& checkpoint) {
    Hasher hasher;
    add_settings(hasher, checkpoint.settings);
    for (const auto& [name, tensor] : checkpoint.tensors) add_tensor(hasher, tensor);
    return hasher.digest();
}

}  // namespace quern
