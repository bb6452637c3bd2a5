#include "engine/drafting/draft_choice.h"

#include <algorithm>

#include "engine/model_defaults.h"
#include "graph/predictor.h"

namespace quern {

namespace {

/// Models of one family differ in a few control tokens. With other tokens, a draft would only waste time.
void require_same_tokens(const Checkpoint& model, const Checkpoint& small) {
    if (!has_tokenizer(model) || !has_tokenizer(small)) return;
    const Tokenizer own = load_tokenizer(model);
    const Tokenizer other = load_tokenizer(small);
    const int shared = std::min(own.size(), other.size());
    int different = 0;
    for (Token token = 0; token < shared; ++token) different += own.bytes_of(token) != other.bytes_of(token) ? 1 : 0;
    if (different <= shared / 20) return;
    fail("the draft model gives {} of {} token ids another meaning; use one of the model's own family", different,
         shared);
}

}  // namespace

bool DraftChoice::names_model() const {
    return choice != "auto" && choice != "none" && choice != "ngram" && choice != "mtp";
}

DraftOptions DraftChoice::apply(Model& model, const Checkpoint& checkpoint, const Open& open) const {
    if (lengths.shortest > lengths.longest)
        fail("--draft-min is {}, and the longest draft is {}; raise --draft-max", lengths.shortest, lengths.longest);
    if (choice == "none" || lengths.longest == 0 || (model.vocabulary() == 0 && !names_model())) return {};
    if (model.vocabulary() == 0) fail("this model generates nothing, so it has no use for a draft; leave out --draft");
    DraftOptions options = lengths;
    options.looks_up = choice == "auto" || choice == "ngram";
    if (choice == "mtp" && !model.graph.predictor) {
        fail(
            "this model has no prediction layers that quern runs; use --draft ngram, or name its assistant or a "
            "smaller model");
    }
    if (names_model()) {
        const Checkpoint small = open(choice);
        if (is_assistant(small)) {
            model.take_assistant(small);
        } else {
            require_same_tokens(checkpoint, small);
            options.model = std::make_shared<const Model>(Model::trace(small));
            if (options.model->vocabulary() == 0 || options.model->senses.source)
                fail("the draft model cannot continue a text; use a small decoder of the model's own family");
        }
    }
    if (model.graph.predictor && choice != "ngram" && !options.model) graft(model.graph, *model.graph.predictor);
    return options;
}

}  // namespace quern
