#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "checkpoint/transcript.h"
#include "graph/graph.h"
#include "layers/pooling.h"
#include "models/senses.h"

namespace quern {

/// A checkpoint as its family reads it: the forward pass exactly as traced, over weights that are still in the file.
struct Model {
    static Model trace(const Checkpoint& checkpoint);

    Graph graph;
    Senses senses;
    Transcript transcript;
    std::vector<float> strengths;  ///< The usual one of each adapter in the graph.
    int context = 0;               ///< The positions it was trained for.
    int position_limit = 0;        ///< The positions it can run at all. Only learned positions set a real limit.
    int input_tokens = 0;          ///< Token ids below this can be fed in.

    int embedding_width = 0;  ///< Of an embedding that is given in place of a token.

    Pooling pooling;
    int feature_width = 0;  ///< The output is the logits, and then this many features. Either part may be missing.

    int vocabulary() const { return graph.nodes[graph.output].width - feature_width; }
    /// Makes a model that generates give its features too, or in place of its logits. One with an encoder has none.
    void add_features(bool keeps_logits);
    /// An image's patches are then what the vision tower would have given for it. It must come after adapters.
    void leave_out_tower();
    /// Makes an assistant the graph's predictor. It must come before `add_features`.
    void take_assistant(const Checkpoint& checkpoint);
};

/// Whether it is a predictor for some other model.
bool is_assistant(const Checkpoint& checkpoint);

/// Refuses a GGUF architecture or model_type that no family answers to.
void check_family(const std::string& name);

}  // namespace quern
