#include "engine/pool_texts.h"

namespace quern {

void check_lengths(std::span<const PoolingInput> inputs, size_t texts, int context, std::string_view remedy) {
    for (size_t i = 0; i < inputs.size(); ++i) {
        const std::string name = i < texts ? fmt::format("text {}", i + 1) : "the query";
        const size_t length = inputs[i].tokens.size();
        if (length == 0) fail("{} is empty, and this model needs a token; remove it", name);
        if (std::cmp_less_equal(length, context)) continue;
        throw PromptTooLong(fmt::format("{} takes {} tokens, and the limit is {}; {}", name, length, context, remedy),
                            length, context);
    }
}

void PoolingQueue::start_group() {
    for (StateAmount needed; !waiting_.empty() && group_.size() < most_at_once_; waiting_ = waiting_.subspan(1)) {
        const auto& [tokens, second_text] = waiting_.front();
        needed += engine_.state_for(static_cast<int>(tokens.size()));
        if (!group_.empty() && !engine_.has_room(needed)) return;
        Request request{tokens, {}, {}, {}};
        request.pools = true;
        request.second_text = second_text;
        group_.emplace_back(engine_, sequences_.emplace_back(engine_.new_sequence()), std::move(request));
    }
}

void PoolingQueue::step(const Take& take) {
    if (group_.empty()) start_group();
    Generation::step(engine_, group_);
    if (std::ranges::count(group_, Generation::Status::Running, &Generation::status) > 0) return;
    for (const Generation& generation : group_) take(generation.pooled());
    group_.clear();
    sequences_.clear();
}

}  // namespace quern
