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

/// The vector that came with the row: a patch's pixels, an embedding, or a draft's earlier features. A row that has
/// none takes input 0's.
struct Supplied {};

/// The table's row for each token's id, position or text, or for one of each patch's labels. A token's text is 1 in the
/// second of a pair, and otherwise 0. A negative label gives zeros.
struct Lookup {
    enum class By { TokenId, Position, Text, Label };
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

/// Projects each head of input 0 by a matrix of its own. All have one shape.
struct HeadLinear {
    std::vector<Projection> heads;  ///< Without biases.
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
    /// If set, `fit_to_context` puts these in their place for a context above `short_context`.
    Constant long_frequencies{};
    int short_context = 0;
};

/// For each token, one number: 1 + growth * ln(1 + floor((position + offset) / period)).
struct Sharpness {
    float growth = 0;
    int period = 1;
    int offset = 0;
};

/// Turns pairs of features at the front of each head of input 0 by the Angles in input 1.
struct Rotate {
    /// Pair j is features (2j, 2j+1) or (j, j+pairs).
    enum class Pairing { Adjacent, Halves };
    int head_size = 0;
    int pairs = 0;
    Pairing pairing = Pairing::Halves;
};

/// Puts keys (input 0) and values (input 1) in a cache, each row at its position. It has no result. A latent cache
/// takes only keys.
struct Store {
    int cache = 0;
};

/// Softmax attention of the queries in input 0 over what they see of a cache. Consecutive query heads share a cached
/// head.
struct Attend {
    int cache = 0;
    float scale = 1;
    float cap = 0;  ///< If not 0, each scaled score s becomes cap * tanh(s / cap).
    // Each has a number for each query head, or is null.
    Constant slopes{};  ///< A score falls by this much for each position that its key lies before its query.
    Constant sinks{};   ///< One more score, whose value is zero.
    /// If set, [query head, 2 * reach + 1]: what a score gains if its key lies from -reach to reach positions after its
    /// query. A key that is farther off counts as that far.
    Constant by_distance{};
    int reach = 0;
};

/// The same over a latent cache, so each query head gives a result as wide as the latent. If there is an input 1, it is
/// the result of a Select, and a row attends to those positions alone.
struct AttendLatent {
    int cache = 0;
    float scale = 1;
    int most_read = 0;  ///< The width of input 1.
};

/// The positions of a latent cache that score highest, as many as the node is wide, in rising order. A position's score
/// is the sum over the query heads in input 0 of weight * max(query . key, 0), with the weights in input 1. Of equal
/// scores, the first is chosen. A row that sees too few positions lists them all, and then -1.
struct Select {
    int cache = 0;
    int heads = 0;
};

/// Input 0's row for the sequence's previous token, or zeros at its start.
struct Previous {
    int slot = 0;
};

/// Each feature of input 0 is summed over the sequence's latest tokens, with a weight for each. Before its start, a
/// sequence is zeros.
struct Convolve {
    static constexpr int kMostTaps = 16;

    int slot = 0;
    Constant taps;  ///< [token, feature], with the row's own token last.
};

/// A state space model. Each feature c has a few states s[n], which every token updates and reads:
///
///     s[n] = exp(step[c] * rate[n][c]) * s[n] + step[c] * x[c] * write[n]        y[c] = s . read
struct Scan {
    enum Input { X, StepSize, Write, Read };
    int slot = 0;
    Constant rates;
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

/// From a logit for each expert, a weight for each: its gate if it is among the `chosen` best, and otherwise zero. Of
/// equals, the first is chosen.
struct Route {
    static constexpr int kMostExperts = 4096;

    enum class Gating { Softmax, Sigmoid };
    /// The experts form equal runs, and the choice is made within the best few of those.
    struct Groups {
        int count = 1;
        int kept = 1;
        int judged_by = 1;  ///< A group is as good as the sum of its best one, or two.
    };

    int chosen = 0;
    Gating gating = Gating::Softmax;
    bool renormalises = true;  ///< So that the chosen gates sum to 1.
    Groups groups{};
    // Each has a number for each expert, or is null.
    Constant bias{};    ///< Added to the gates to judge the experts, but not to weigh them.
    Constant scales{};  ///< They multiply the weights last.

    /// If so, gates need not be compared, and cannot round to a tie.
    bool follows_logits() const { return !bias && groups.kept == groups.count; }
};

/// The sum over experts of weight * down(gate(x) * up(x)), with x in input 0 and the weights in input 1. At most
/// `chosen` of a row's weights are not zero, and only those experts run. An input 2 changes no result: it is a guess
/// at the weights of the graph's next Experts.
struct Experts {
    /// An adapter's addition to a product: strength * (x down) up.
    struct Update {
        Strength strength;
        int rank = 0;
        Constant down;  ///< [inputs, rank]
        Constant up;    ///< [rank, outputs]
    };
    struct Product {
        Product(Matrix matrix, Constant added = nullptr) : weight(std::move(matrix)), bias(std::move(added)) {}

        Matrix weight;
        Constant bias;
        std::vector<Update> updates;
    };
    struct Expert {
        Product gate;
        Product up;
        Product down;
    };
    std::vector<Expert> experts;
    int chosen = 0;
    // What is done to each of the two before they are multiplied. An operand can only be a constant.
    std::vector<Step> gate_steps{{Function::Silu}};
    std::vector<Step> up_steps{};
};

/// Some adjacent features of input 0. It is a view, and costs nothing.
struct Slice {
    int offset = 0;
};

/// A run of `size` features of input 0 from each of `starts`.
struct Pick {
    int size = 0;
    Constant starts;
    bool repeats = false;  ///< If so, a run is its first feature over and over.
};

/// The inputs side by side, each cut into as many runs as input 0 has of `size` features: each input's first run, then
/// each one's second, and so on. A size of 0 leaves them whole.
struct Join {
    int size = 0;
};

/// The wanted rows of input 0.
struct KeepWanted {};

/// The rows of input 0 whose tokens see an image.
struct KeepSighted {};

/// Input 1's row where the token sees an image, and otherwise input 0's.
struct MergeSighted {};

/// These two carry a value from one device or rank to others, and no family makes them. A Send has no result.
struct Send {
    int channel = 0;
};
struct Receive {
    int channel = 0;
};

}  // namespace op

using Op =
    std::variant<op::Supplied, op::Lookup, op::Strength, op::Norm, op::Linear, op::HeadLinear, op::Elementwise, op::Sum,
                 op::Mix, op::Angles, op::Sharpness, op::Rotate, op::Store, op::Attend, op::AttendLatent, op::Select,
                 op::Previous, op::Convolve, op::Scan, op::Recur, op::Route, op::Experts, op::Slice, op::Pick, op::Join,
                 op::KeepWanted, op::KeepSighted, op::MergeSighted, op::Send, op::Receive>;

/// The cache or the slot that an op uses, or -1.
int cache_of(const Op& op);
int slot_of(const Op& op);

/// Such an op must see every row, whether or not its result is used.
inline bool writes_state(const Op& op) { return std::holds_alternative<op::Store>(op) || slot_of(op) >= 0; }

/// The matrices that an op multiplies by.
std::vector<Matrix> multiplied_matrices(const Op& op);

}  // namespace quern
