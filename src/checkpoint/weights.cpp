#include "checkpoint/weights.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/checked.h"

namespace quern {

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

bool Weights::implies(std::string_view leaf) const {
    return checkpoint_->format == Checkpoint::Format::Gguf && has(leaf);
}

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
    require_runnable(tensor, origin);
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
    Tensor tensor = take(leaf, flip ? Shape{columns, rows} : Shape{rows, columns});
    tensor.shape = {rows, columns};
    tensor.transposed = flip;
    return tensor;
}

std::vector<float> Weights::vector(std::string_view leaf, int size) const {
    const Tensor tensor = take(leaf, {size});
    std::vector<float> values(size);
    tensor.decode_row(0, values);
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
