// The operations of a forward pass. Every value is a matrix with one row per token of the batch, or per patch.
// backend/reference defines each op's result in plain loops.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "checkpoint/tensor.h"
#include "graph/function.h"

namespace quern {

/// A {rows, columns} weight. Two ops that hold the same pointer share one copy on a device.
using Matrix = std::shared_ptr<const Tensor>;
/// A small weight, already decoded. Null where it is optional and absent.
using Constant = std::shared_ptr<const std::vector<float>>;

inline Matrix make_matrix(Tensor tensor) { return std::make_shared<const Tensor>(std::move(tensor)); }
inline Constant make_constant(std::vector<float> values) {
    return std::make_shared<const std::vector<float>>(std::move(values));
}
inline int rows_of(const Matrix& matrix) { return static_cast<int>(matrix->shape[0]); }
inline int columns_of(const Matrix& matrix) { return static_cast<int>(matrix->shape[1]); }

/// One link of an elementwise chain: value = function(value), or function(value, operand).
struct Step {
    /// As an operand: the result of a Linear's `partner`.
    static constexpr int kPartner = -1;

    Function function = Function::Add;
    int operand = 0;      ///< An index into the node's inputs. Meaningless unless the step reads a value.
    Constant constant{};  ///< If set, this is the operand for every row.

    /// Marks a product with a value that is nearly all zeros. What those multiply need not be computed.
    bool is_sparse = false;

    bool reads_value() const { return takes_operand(function) && !constant; }
};

namespace op {

/// The vector that came with the row: a patch's pixels, or an embedding. A row that has none takes input 0's.
struct Supplied {};

/// The table's row for each token's id or position, or for one of each patch's labels. A negative label gives zeros.
struct Lookup {
    enum class By { TokenId, Position, Label };
    Matrix table;
    By by = By::TokenId;
    int label = 0;
    /// Ids past the table's end take its first row. Otherwise they are not valid input.
    bool first_row_for_rest = false;
};

/// In every feature, `scale` times the strength at which the row's sequence has an adapter.
struct Strength {
    int adapter = 0;
    float scale = 1;
};

/// Normalises each run of `size` features, then applies the gain and the bias, which are that long or null.
struct Norm {
    enum class Kind { Rms, Layer };
    Kind kind = Kind::Rms;
    int size = 0;
    float epsilon = 0;
    Constant gain{};
    Constant bias{};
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

    /// The input whose zeros make the same columns of the result zero, if there is one that is sparse.
    std::optional<int> sparse_input() const;
};

/// Applies a chain to input 0.
struct Elementwise {
    std::vector<Step> steps;
};

/// Replaces each feature by the sum over its run of `size` features.
struct Sum {
    int size = 0;
};

/// Input 1 is vectors of `size` features, and input 0 a matrix, by rows. Vector j of the result is the sum over l of
/// matrix[j][l] * vector l.
struct Mix {
    int size = 0;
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

/// Puts keys (input 0) and values (input 1) in a cache, each row at its position. It has no result.
struct Store {
    int cache = 0;
};

/// Softmax attention of the queries in input 0 over what they see of a cache. Consecutive query heads share a cached
/// head.
struct Attend {
    int cache = 0;
    float scale = 1;
    float cap = 0;  ///< If not 0, each scaled score s becomes cap * tanh(s / cap).
};

/// Input 0's row for the sequence's previous token, or zeros at its start.
struct Previous {
    int slot = 0;
};

/// Linear attention. Each head has a square state S[value][key], which every token updates and reads:
///
///     S = S diag(decay) + (S probe) erase^T + value key^T        y = S query
struct Recur {
    /// The last two are optional.
    enum Input { Query, Decay, Key, Value, Probe, Erase };
    enum class Read { AfterUpdate, BeforeUpdate };
    int slot = 0;
    Read read = Read::AfterUpdate;
};

/// From a logit for each expert, a weight for each: zero for all but the `chosen` largest. Of equal logits, the first
/// is chosen.
struct Route {
    /// A weight is in proportion to exp(logit), or to sigmoid(logit).
    enum class Gating { Softmax, Sigmoid };
    /// Whose weights sum to 1: the chosen experts', or all before the others are dropped.
    enum class Among { Chosen, All };
    int chosen = 0;
    Gating gating = Gating::Softmax;
    Among among = Among::Chosen;
};

/// The sum over experts of weight * down(activation(gate(x)) * up(x)), with x in input 0 and the weights in input 1.
/// At most `chosen` of a row's weights are not zero, and only those experts run.
struct Experts {
    /// An adapter's addition to a product: strength * (x down) up.
    struct Update {
        Strength strength;
        int rank = 0;
        Constant down;  ///< [inputs, rank]
        Constant up;    ///< [rank, outputs]
    };
    struct Expert {
        Matrix gate;
        Matrix up;
        Matrix down;
        std::vector<Update> gate_updates{};
        std::vector<Update> up_updates{};
        std::vector<Update> down_updates{};
    };
    std::vector<Expert> experts;
    int chosen = 0;
    Function activation = Function::Silu;
};

/// Some adjacent features of input 0. It is a view, and costs nothing.
struct Slice {
    int offset = 0;
};

/// The inputs side by side, cut into runs of `size` features: each input's first run, then each one's second, and so
/// on. A size of 0 leaves them whole.
struct Join {
    int size = 0;
};

/// The wanted rows of input 0.
struct KeepWanted {};

/// The rows of input 0 whose tokens see an image.
struct KeepSighted {};

/// Input 1's row where the token sees an image, and otherwise input 0's.
struct MergeSighted {};

/// These two carry a value from one device to others, and only graph/split.h makes them. A Send has no result.
struct Send {
    int channel = 0;
};
struct Receive {
    int channel = 0;
};

}  // namespace op

using Op = std::variant<op::Supplied, op::Lookup, op::Strength, op::Norm, op::Linear, op::Elementwise, op::Sum, op::Mix,
                        op::Angles, op::Rotate, op::Store, op::Attend, op::Previous, op::Recur, op::Route, op::Experts,
                        op::Slice, op::Join, op::KeepWanted, op::KeepSighted, op::MergeSighted, op::Send, op::Receive>;

/// Such an op must see every row, whether or not its result is used.
inline bool writes_state(const Op& op) {
    return std::holds_alternative<op::Store>(op) || std::holds_alternative<op::Previous>(op) ||
           std::holds_alternative<op::Recur>(op);
}

/// The cache or the slot that an op uses, or -1.
int cache_of(const Op& op);
int slot_of(const Op& op);

/// The matrices that an op multiplies by.
std::vector<Matrix> multiplied_matrices(const Op& op);

}  // namespace quern
