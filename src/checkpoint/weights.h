#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/name.h"

namespace quern {

/// A family's view of its tensors, the same for both formats. It is a position in the tree of names: `at` descends,
/// and the other calls take a last component such as "weight". Each tensor's shape is stated where it is asked for.
class Weights {
public:
    /// How a safetensors folder stores a matrix. GGUF always has {outputs, inputs}.
    enum class InFolder { AsIs, Transposed };

    explicit Weights(const Checkpoint& checkpoint);

    /// An empty spelling stays at the same place.
    Weights at(Name name) const;
    Weights at(int index) const;

    bool has(std::string_view leaf) const;
    /// Whether an optional part is switched on just by being there. That is GGUF's way; a folder's config must say so.
    bool implies(std::string_view leaf) const;
    /// A tensor's slowest axis, for a size that no setting gives. Empty if there is no such tensor.
    std::optional<int> rows(std::string_view leaf) const;
    Tensor matrix(std::string_view leaf, int rows, int columns, InFolder stored = InFolder::AsIs) const;
    std::vector<float> vector(std::string_view leaf, int size) const;
    /// Declares that a tensor, if there is one, is not needed.
    void ignore(std::string_view leaf) const;

    /// Refuses a checkpoint with a tensor that was neither asked for nor ignored: it holds a model that we do not know.
    void check_all_used() const;

private:
    Tensor take(std::string_view leaf, const Shape& shape) const;
    bool has_prefix(const std::string& prefix) const;

    const Checkpoint* checkpoint_;
    std::string prefix_;                           // empty, or ends in a dot
    std::shared_ptr<std::set<std::string>> used_;  // shared by every view of the checkpoint
};

}  // namespace quern
