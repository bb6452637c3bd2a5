#include "checkpoint/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "quant/decode.h"

namespace quern {

namespace {

template <size_t kElementBytes>
void transpose(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) {
    constexpr int64_t kBand = 16;  // rows read together, so that writes fill whole cache lines
    for (int64_t band = 0; band < rows; band += kBand) {
        for (int64_t column = 0; column < columns; ++column) {
            for (int64_t row = band; row < std::min(band + kBand, rows); ++row) {
                std::memcpy(to + (column * rows + row) * kElementBytes, from + (row * columns + column) * kElementBytes,
                            kElementBytes);
            }
        }
    }
}

/// For the float types, which are all that a folder holds.
Tensor transposed(Tensor tensor) {
    auto memory = std::make_shared<std::vector<std::byte>>(tensor.bytes.size());
    const auto copy = tensor.type == TensorType::F32 ? transpose<4> : transpose<2>;
    copy(tensor.bytes.data(), memory->data(), tensor.shape[0], tensor.shape[1]);
    tensor.evict(tensor.bytes);
    std::swap(tensor.shape[0], tensor.shape[1]);
    tensor.bytes = *memory;
    tensor.memory = std::move(memory);
    tensor.file.reset();
    return tensor;
}

}  // namespace

Weights::Weights(const Checkpoint& checkpoint)
    : checkpoint_(&checkpoint), used_(std::make_shared<std::set<std::string>>()) {}

Weights Weights::at(Name name) const {
    std::vector<std::string> prefixes = name.spellings(checkpoint_->format);
    for (std::string& prefix : prefixes) prefix = prefix.empty() ? prefix_ : fmt::format("{}{}.", prefix_, prefix);
    const auto used = std::ranges::find_if(prefixes, [&](const std::string& prefix) { return has_prefix(prefix); });
    Weights child = *this;
    child.prefix_ = used != prefixes.end() ? *used : prefixes.front();
    return child;
}

Weights Weights::at(int index) const {
    const std::string number = std::to_string(index);
    return at({number, number});
}

bool Weights::has_prefix(const std::string& prefix) const {
    const auto next = checkpoint_->tensors.lower_bound(prefix);
    return next != checkpoint_->tensors.end() && next->first.starts_with(prefix);
}

bool Weights::has(std::string_view leaf) const { return checkpoint_->tensors.contains(prefix_ + std::string(leaf)); }

std::optional<int> Weights::rows(std::string_view leaf) const {
    const auto found = checkpoint_->tensors.find(prefix_ + std::string(leaf));
    if (found == checkpoint_->tensors.end() || found->second.shape.empty()) return std::nullopt;
    return checked_cast<int>(found->second.shape.front(), "the size of tensor " + found->first);
}

void Weights::ignore(std::string_view leaf) const { used_->insert(prefix_ + std::string(leaf)); }

Tensor Weights::take(std::string_view leaf, const Shape& shape) const {
    const std::string name = prefix_ + std::string(leaf);
    if (checkpoint_->make_tensor) return checkpoint_->make_tensor(name, shape);

    const std::string origin = checkpoint_->path.string();
    if (checkpoint_->tensors.empty()) fail("{} holds no weights, only settings; name a full model", origin);
    if (!has(leaf)) fail("{} lacks the tensor {}; fetch the model again", origin, name);
    const Tensor& tensor = checkpoint_->tensors.find(name)->second;
    if (!tensor.is_runnable()) {
        fail("{}: tensor {} is stored as {}, which quern cannot run; use a file in {}", origin, name,
             quote(tensor.type_name), runnable_type_names());
    }
    if (tensor.shape != shape) {
        fail(
            "{}: tensor {} should have shape [{}] but has [{}]; the settings and weights do not match, so fetch the "
            "model again",
            origin, name, fmt::join(shape, ", "), fmt::join(tensor.shape, ", "));
    }
    used_->insert(name);
    return tensor;
}

Tensor Weights::matrix(std::string_view leaf, int rows, int columns, InFolder stored) const {
    const bool flip = stored == InFolder::Transposed && checkpoint_->format == Checkpoint::Format::Safetensors &&
                      !checkpoint_->make_tensor;
    return flip ? transposed(take(leaf, {columns, rows})) : take(leaf, {rows, columns});
}

std::vector<float> Weights::vector(std::string_view leaf, int size) const {
    const Tensor tensor = take(leaf, {size});
    std::vector<float> values(size);
    decode(tensor.type, tensor.bytes.data(), values);
    tensor.evict(tensor.bytes);
    return values;
}

void Weights::check_all_used() const {
    for (const auto& [name, tensor] : checkpoint_->tensors) {
        if (used_->contains(name)) continue;
        fail("{} has a tensor {} that the {} family does not use; this variant is not supported, so use another model",
             checkpoint_->path.string(), quote(name), checkpoint_->family());
    }
}

}  // namespace quern
