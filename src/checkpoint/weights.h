#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/name.h"
#include "checkpoint/transcript.h"

namespace quern {

/// The stored tensor whose inputs are those of the matrix of this name. A piece of a tensor has a remark in brackets
/// after its name, and only an upper half speaks for the whole. For other pieces this is empty.
std::string name_for_inputs(const std::string& matrix_name);

/// A family's view of its tensors, the same for both formats. It is a position in the tree of names: `at` descends,
/// and the other calls take a last component such as "weight". Each tensor's shape is stated where it is asked for.
class Weights {
public:
    /// How a safetensors folder stores a matrix. GGUF always has {outputs, inputs}.
    enum class InFolder { AsIs, Transposed };
    /// One stack that holds two sets of matrices: each of the first above its second, or the two taking turns by rows.
    struct Joined {
        Name name{"", ""};
        InFolder stored = InFolder::AsIs;
        bool takes_turns = false;
    };

    explicit Weights(const Checkpoint& checkpoint, Transcript* transcript = nullptr);

    /// An empty spelling stays at the same place.
    Weights at(Name name) const;
    Weights at(int index) const;

    bool has(Name leaf) const;
    /// Whether no tensor lies at or below this position.
    bool is_empty() const;
    /// Whether an optional part is switched on just by being there. That is GGUF's way; a folder's config must say so.
    bool implies(Name leaf) const;
    /// Whether a tensor is there, and stored in blocks.
    bool is_quantized(Name leaf) const;
    /// A matrix's rows, for a size that no setting gives. Empty if there is no such tensor.
    std::optional<int> rows(Name leaf, InFolder stored = InFolder::AsIs) const;

    // Axes of length 1 may be added to a shape or left out, as the converters do.

    Tensor matrix(Name leaf, int rows, int columns, InFolder stored = InFolder::AsIs) const;
    /// Matrices of one shape: stacked in one tensor, or separate if the leaf has a "#" for their number.
    std::vector<Tensor> matrices(Name leaf, int count, int rows, int columns, InFolder stored = InFolder::AsIs) const;
    /// Two such sets, apart or joined. With no names for a format's separate sets, they must be joined.
    std::array<std::vector<Tensor>, 2> matrix_pairs(const std::array<Name, 2>& leaves, const Joined& joined, int count,
                                                    int rows, int columns) const;
    /// A tensor of any shape, read as a matrix with rows of `columns`.
    Tensor as_matrix(Name leaf, const Shape& shape, int columns) const;
    std::vector<float> values(Name leaf, const Shape& shape) const;
    std::vector<float> vector(Name leaf, int size) const { return values(leaf, {size}); }
    /// A vector of whole numbers below `limit`, which a file may also hold as floats. The transcript leaves it out.
    std::vector<int> indices(Name leaf, int size, int limit) const;
    /// As GGUF holds them, which is a folder's after `to_gguf`.
    std::vector<float> converted(Name leaf, const Shape& shape, const std::function<float(float)>& to_gguf) const;

    /// Declares that the matrix has this name too, which no file stores.
    void alias(Name leaf, const Tensor& matrix) const;

    // A GGUF file that is made from a folder holds each tensor as it was asked for, but for these declarations.

    /// Applies to every tensor at this position.
    Weights changed_in_gguf(GgufChange change) const;
    /// GGUF holds this tensor under the name, or else nothing.
    void in_gguf(std::string_view leaf, std::optional<Tensor> tensor) const;

    /// Declares that a tensor, in any of its spellings, is not needed.
    void ignore(Name leaf) const;
    /// The same for everything at or below this position.
    void ignore_all() const;

    /// Refuses a checkpoint with a tensor that was neither asked for nor ignored: it holds a model that we do not know.
    void check_all_used() const;

private:
    /// The spelling that the file uses, or else the preferred one.
    std::string full_name(Name leaf) const;
    bool flips(InFolder stored) const;
    Tensor take(const std::string& name, const Shape& shape) const;
    Tensor take_matrices(const std::string& name, Shape shape, InFolder stored) const;
    bool has_prefix(const std::string& prefix) const;
    Binding named(Name leaf, Binding binding = {}) const;
    void note(Name leaf, Binding binding) const;
    Tensor noted(Name leaf, Tensor tensor) const;

    const Checkpoint* checkpoint_;
    Transcript* transcript_;
    std::string prefix_;       // empty, or ends in a dot
    std::string gguf_prefix_;  // likewise
    std::vector<std::string> folder_path_;
    std::shared_ptr<std::set<std::string>> used_;  // shared by every view of the checkpoint
};

}  // namespace quern
