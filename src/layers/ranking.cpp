#include "layers/ranking.h"

#include "layers/linear.h"

namespace quern {

namespace {

Value project_to(int outputs, const Weights& weights, Value x) {
    return Linear(weights, x.width(), outputs, bias_if(weights.has("bias")))(x);
}

}  // namespace

Value relevance(const Config& config, const Weights& root, Value features) {
    const Weights pooler = root.at({"cls", "bert.pooler.dense|classifier.dense"});
    const Weights head = root.at({"cls.output", "classifier.out_proj|classifier|score"});
    // A few files have the head alone, under the pooler's name.
    if (pooler.rows("weight") == 1 && head.is_empty()) return project_to(1, pooler, features);
    if (pooler.has("weight")) features = tanh(project_to(features.width(), pooler, features));

    constexpr Name kLabels{"classifier.output_labels", "id2label"};
    const int labels = head.rows("weight").value_or(1);
    if (labels == 1) return project_to(1, head, features);
    if (!config.has(kLabels) || config.strings(kLabels) != std::vector<std::string>{"yes", "no"})
        config.refuse(kLabels, "has several labels, so the model classifies; use one that gives a score");
    const Value logits = project_to(2, head, features);
    return sigmoid(slice(logits, 0, 1) - slice(logits, 1, 1));
}

}  // namespace quern
