#include "cli/draft_flags.h"

#include "cli/open_model.h"

namespace quern::cli {

void DraftFlags::declare(Flags& flags) {
    flags
        .add("--draft,--model-draft,--spec-draft-model", "", "",
             [this](const std::string& text) {
                 if (text.empty() || parse_number<int>(text)) {
                     throw WrongUsage(fmt::format(
                         "--draft takes auto, none, ngram, mtp or a model, not '{}' (--draft-max takes a length)",
                         text));
                 }
                 choice = text == "off" ? "none" : text;
                 is_given = true;
             })
        .hidden();
    flags.number("--draft-max,--draft-n,--spec-draft-n-max", lengths.longest, 0, DraftOptions::kMostTokens, "")
        .hidden();
    flags.number("--draft-min,--draft-n-min,--spec-draft-n-min", lengths.shortest, 0, DraftOptions::kMostTokens, "")
        .hidden();
}

DraftOptions DraftFlags::apply(Model& model, const Checkpoint& checkpoint) const {
    return DraftChoice::apply(model, checkpoint, open_model);
}

}  // namespace quern::cli
