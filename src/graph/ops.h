// The operations of a forward pass. Every value is a matrix with one row per token of the batch.
// backend/reference defines each op's result in plain loops.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "checkpoint/tensor.h"

namespace quern {

/// A {rows, columns} weight. Two ops that hold the same pointer share one copy on a device.
using Matrix = std::shared_ptr<const Tensor>;
/// A small weight, already decoded. Null where it is optional and absent.
using Constant = std::shared_ptr<const std::vector<float>>;

inline Constant make_constant(std::vector<float> values) {
    return std::make_shared<const std::vector<float>>(std::move(values));
}
inline int rows_of(const Matrix& matrix) { return static_cast<int>(matrix->shape[0]); }
inline int columns_of(const Matrix& matrix) { return static_cast<int>(matrix->shape[1]); }

enum class Function { Add, Multiply, Relu, Silu, GeluTanh, GeluErf };

constexpr bool takes_operand(Function function) { return function == Function::Add || function == Function::Multiply; }

/// One link of an elementwise chain: value = function(value), or function(value, operand).
struct Step {
    /// As an operand: the result of a Linear's `partner`.
    static constexpr int kPartner = -1;

    Function function = Function::Add;
    int operand = 0;  ///< An index into the node's inputs. Meaningless unless the function takes an operand.
};

namespace op {

/// The table's row for each token's id or position.
struct Lookup {
    enum class By { TokenId, Position };
    Matrix table;
    By by = By::TokenId;
};

/// Normalises each run of `gain->size()` features, then applies the gain and the bias.
struct Norm {
    enum class Kind { Rms, Layer };
    Kind kind = Kind::Rms;
    float epsilon = 0;
    Constant gain;
    Constant bias;
};

struct Projection {
    Matrix weight;
    Constant bias;
};

/// Projects input 0. Tracing gives it one part and nothing else; the rest comes from fusion.
struct Linear {
    std::vector<Projection> parts;      ///< Their results lie side by side.
    std::optional<Norm> norm;           ///< Applied to the input first.
    std::vector<Step> steps;            ///< Applied to the result, which then has only one part.
    std::optional<Projection> partner;  ///< A second projection of the input, as an operand for `steps`.
};

/// Applies a chain to input 0.
struct Elementwise {
    std::vector<Step> steps;
};

/// For each token: magnitude * cos(position * frequency) for every frequency, then the same with sin.
struct Angles {
    Constant frequencies;
    float magnitude = 1;
};

/// Turns pairs of features at the front of each head of input 0 by the Angles in input 1.
struct Rotate {
    /// Pair j is features (2j, 2j+1) or (j, j+pairs).
    enum class Pairing { Adjacent, Halves };
    int head_size = 0;
    int pairs = 0;
    Pairing pairing = Pairing::Halves;
};

/// Appends keys (input 0) and values (input 1) to each sequence's cache. It has no result.
struct Store {
    int cache = 0;
};

/// Causal softmax attention of the queries in input 0 over a cache. Consecutive query heads share a cached head.
struct Attend {
    int cache = 0;
    float scale = 1;
};

/// Some adjacent features of input 0. It is a view, and costs nothing.
struct Slice {
    int offset = 0;
};

/// The wanted rows of input 0, which has all rows.
struct KeepWanted {};

}  // namespace op

using Op = std::variant<op::Lookup, op::Norm, op::Linear, op::Elementwise, op::Angles, op::Rotate, op::Store,
                        op::Attend, op::Slice, op::KeepWanted>;

}  // namespace quern
