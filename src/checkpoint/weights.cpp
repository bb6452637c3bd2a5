#include "checkpoint/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "checkpoint/made_rows.h"

namespace quern {

namespace {

constexpr const char* kUpperHalf = " (upper half)";

Shape without_ones(Shape shape) {
    std::erase(shape, 1);
    return shape;
}

}  // namespace

std::string name_for_inputs(const std::string& matrix_name) {
    const size_t remark = matrix_name.find(" (");
    return remark == std::string::npos || matrix_name.ends_with(kUpperHalf) ? matrix_name.substr(0, remark) : "";
}

Weights::Weights(const Checkpoint& checkpoint, Transcript* transcript)
    : checkpoint_(&checkpoint), transcript_(transcript), used_(std::make_shared<std::set<std::string>>()) {}

Weights Weights::at(Name name) const {
    std::vector<std::string> prefixes = name.spellings(checkpoint_->format);
    for (std::string& prefix : prefixes) prefix = prefix.empty() ? prefix_ : fmt::format("{}{}.", prefix_, prefix);
    const auto used = std::ranges::find_if(prefixes, [&](const std::string& prefix) { return has_prefix(prefix); });
    Weights child = *this;
    child.prefix_ = used != prefixes.end() ? *used : prefixes.front();
    if (!name.gguf.empty()) child.gguf_prefix_ += fmt::format("{}.", name.preferred_gguf());
    child.folder_path_.emplace_back(name.hf);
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

std::string Weights::full_name(Name leaf) const {
    const std::vector<std::string> leaves = leaf.spellings(checkpoint_->format);
    const auto used = std::ranges::find_if(
        leaves, [&](const std::string& name) { return checkpoint_->tensors.contains(prefix_ + name); });
    return prefix_ + (used != leaves.end() ? *used : leaves.front());
}

bool Weights::flips(InFolder stored) const {
    return stored == InFolder::Transposed && checkpoint_->format == Checkpoint::Format::Safetensors &&
           !checkpoint_->make_tensor;
}

bool Weights::has(Name leaf) const { return checkpoint_->tensors.contains(full_name(leaf)); }

bool Weights::is_empty() const { return !checkpoint_->make_tensor && !has_prefix(prefix_); }

bool Weights::implies(Name leaf) const { return checkpoint_->format == Checkpoint::Format::Gguf && has(leaf); }

bool Weights::is_quantized(Name leaf) const {
    const auto found = checkpoint_->tensors.find(full_name(leaf));
    return found != checkpoint_->tensors.end() && found->second.is_runnable() &&
           quern::is_quantized(found->second.type);
}

std::optional<int> Weights::rows(Name leaf, InFolder stored) const {
    const auto found = checkpoint_->tensors.find(full_name(leaf));
    if (found == checkpoint_->tensors.end() || found->second.shape.empty()) return std::nullopt;
    const Shape& shape = found->second.shape;
    return checked_cast<int>(flips(stored) ? shape.back() : shape.front(), "the size of tensor " + found->first);
}

void Weights::ignore(Name leaf) const {
    if (transcript_ != nullptr) transcript_->ignored.push_back(named(leaf));
    for (const std::string& name : leaf.spellings(checkpoint_->format)) used_->insert(prefix_ + name);
}

void Weights::ignore_all() const {
    if (transcript_ != nullptr)
        transcript_->ignored.push_back({gguf_prefix_.substr(0, gguf_prefix_.size() - 1), folder_path_});
    for (const auto& [name, tensor] : checkpoint_->tensors) {
        if (name.starts_with(prefix_)) used_->insert(name);
    }
}

Binding Weights::named(Name leaf, Binding binding) const {
    if (!leaf.gguf.empty()) binding.gguf_name = gguf_prefix_ + std::string(leaf.preferred_gguf());
    binding.folder_path = folder_path_;
    binding.folder_path.emplace_back(leaf.hf);
    return binding;
}

void Weights::note(Name leaf, Binding binding) const {
    if (transcript_ != nullptr) transcript_->bindings.push_back(named(leaf, std::move(binding)));
}

Tensor Weights::noted(Name leaf, Tensor tensor) const {
    note(leaf, {.parts = {tensor}});
    return tensor;
}

void Weights::alias(Name leaf, const Tensor& matrix) const { note(leaf, {.parts = {matrix}, .is_alias = true}); }

Weights Weights::changed_in_gguf(GgufChange change) const {
    if (transcript_ != nullptr) transcript_->changes[gguf_prefix_] = std::move(change);
    return *this;
}

void Weights::in_gguf(std::string_view leaf, std::optional<Tensor> tensor) const {
    if (transcript_ != nullptr) transcript_->replacements[gguf_prefix_ + std::string(leaf)] = std::move(tensor);
}

Tensor Weights::take(const std::string& name, const Shape& shape) const {
    if (checkpoint_->make_tensor) return checkpoint_->make_tensor(name, shape);

    const std::string origin = checkpoint_->path.string();
    if (checkpoint_->tensors.empty()) fail("{} holds no weights, only settings; name a full model", origin);
    const auto found = checkpoint_->tensors.find(name);
    if (found == checkpoint_->tensors.end()) fail("{} lacks the tensor {}; fetch the model again", origin, name);
    const Tensor& tensor = found->second;
    require_runnable(tensor, origin);
    if (without_ones(tensor.shape) != without_ones(shape)) {
        fail(
            "{}: tensor {} should have shape [{}] but has [{}]; the settings and weights do not match, so fetch the "
            "model again",
            origin, name, fmt::join(shape, ", "), fmt::join(tensor.shape, ", "));
    }
    used_->insert(name);
    return reshaped(tensor, shape);
}

Tensor Weights::take_matrices(const std::string& name, Shape shape, InFolder stored) const {
    if (!flips(stored)) return take(name, shape);
    std::swap(shape.end()[-1], shape.end()[-2]);
    return transposed(take(name, shape));
}

Tensor Weights::matrix(Name leaf, int rows, int columns, InFolder stored) const {
    return noted(leaf, take_matrices(full_name(leaf), {rows, columns}, stored));
}

std::vector<Tensor> Weights::matrices(Name leaf, int count, int rows, int columns, InFolder stored) const {
    const std::string name = full_name(leaf);
    std::vector<Tensor> found;
    if (const size_t mark = name.find('#'); mark != std::string::npos) {
        for (int i = 0; i < count; ++i)
            found.push_back(
                take_matrices(std::string(name).replace(mark, 1, std::to_string(i)), {rows, columns}, stored));
    } else {
        const Tensor stack = take_matrices(name, {count, rows, columns}, stored);
        for (int i = 0; i < count; ++i) {
            found.push_back(some_rows(stack, int64_t{i} * rows, rows));
            found.back().part = i;
        }
    }
    note(leaf, {.parts = found, .is_stack = true});
    return found;
}

std::array<std::vector<Tensor>, 2> Weights::matrix_pairs(const std::array<Name, 2>& leaves, const Joined& joined,
                                                         int count, int rows, int columns) const {
    if (!has(joined.name) && !leaves[0].spellings(checkpoint_->format).front().empty())
        return {matrices(leaves[0], count, rows, columns), matrices(leaves[1], count, rows, columns)};
    const Tensor stack = take_matrices(full_name(joined.name), {count, int64_t{2} * rows, columns}, joined.stored);
    std::array<std::vector<Tensor>, 2> halves;
    for (int half = 0; half < 2; ++half) {
        std::vector<int> turns(rows);
        for (int row = 0; row < rows; ++row) turns[row] = 2 * row + half;
        for (int i = 0; i < count; ++i) {
            const Tensor both = some_rows(stack, int64_t{2} * i * rows, int64_t{2} * rows);
            Tensor& matrix = halves[half].emplace_back(
                joined.takes_turns ? reordered(both, turns) : some_rows(both, int64_t{half} * rows, rows));
            matrix.name += half == 0 ? kUpperHalf : " (lower half)";  // adapters tell matrices apart by name
            matrix.part = i;
        }
        note(leaves[half], {.parts = halves[half], .is_stack = true});
    }
    return halves;
}

Tensor Weights::as_matrix(Name leaf, const Shape& shape, int columns) const {
    const Tensor tensor = noted(leaf, take(full_name(leaf), shape));
    QUERN_ASSERT(tensor.elements() % columns == 0);
    return reshaped(tensor,
                    {checked_cast<int>(tensor.elements() / columns, "the size of tensor " + tensor.name), columns});
}

std::vector<float> Weights::values(Name leaf, const Shape& shape) const {
    return noted(leaf, take(full_name(leaf), shape)).decode_all();
}

std::vector<int> Weights::indices(Name leaf, int size, int limit) const {
    const std::string name = full_name(leaf);
    const auto found = checkpoint_->tensors.find(name);
    std::vector<double> numbers(size);
    if (found != checkpoint_->tensors.end() && found->second.type_name == "I64" &&
        found->second.bytes.size() == sizeof(int64_t) * size) {
        std::vector<int64_t> stored(size);
        std::memcpy(stored.data(), found->second.bytes.data(), found->second.bytes.size());
        std::ranges::copy(stored, numbers.begin());
        used_->insert(name);
    } else {
        std::ranges::copy(take(name, {size}).decode_all(), numbers.begin());
    }
    if (!std::ranges::all_of(numbers, [&](double number) { return number >= 0 && number < limit; })) {
        fail("{}: tensor {} should hold numbers from 0 to {}; fetch the model again", checkpoint_->path.string(), name,
             limit - 1);
    }
    return {numbers.begin(), numbers.end()};
}

std::vector<float> Weights::converted(Name leaf, const Shape& shape, const std::function<float(float)>& to_gguf) const {
    if (checkpoint_->format == Checkpoint::Format::Gguf) return values(leaf, shape);
    const Tensor stored = take(full_name(leaf), shape);
    std::vector<float> found = stored.decode_all();
    std::ranges::transform(found, found.begin(), to_gguf);
    Tensor tensor = Tensor::of_floats(shape, found);
    tensor.name = stored.name;
    noted(leaf, tensor);
    return found;
}

void Weights::check_all_used() const {
    for (const auto& [name, tensor] : checkpoint_->tensors) {
        if (used_->contains(name)) continue;
        fail("{} has a tensor {} that the {} family does not use; this variant is not supported, so use another model",
             checkpoint_->path.string(), quote(name), checkpoint_->family());
    }
}

}  // namespace quern
