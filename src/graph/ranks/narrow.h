#pragma once

#include <map>

#include "graph/ranks/division.h"
#include "graph/ranks/features.h"

namespace quern {

/// Makes ops that compute only a part of what they did, from only the weights for that part. None is read yet.
class Narrower {
public:
    /// The op for some of the node's features, in whole units, from `read` of its first input.
    Op narrow(const Graph& graph, const Node& node, const Features& features, const Features& read);

private:
    op::Projection rows(const op::Projection& projection, const Features& features);

    std::map<std::pair<Matrix, Features>, Matrix> made_;  // so that ops which shared a matrix still do
};

/// The op for one rank's term of a Linear or an Experts that the division cuts.
Op term_of(const Op& op, const Division& division, int rank);

}  // namespace quern
