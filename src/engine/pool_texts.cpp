#include "engine/pool_texts.h"

#include "engine/generation.h"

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

void pool_together(Engine& engine, std::span<const PoolingInput> inputs,
                   const std::function<void(const std::vector<float>&)>& take) {
    std::vector<Sequence> sequences;
    std::vector<Generation> generations;
    sequences.reserve(inputs.size());  // the generations point into it
    for (const auto& [tokens, second_text] : inputs) {
        Request request{tokens, {}, {}, {}};
        request.pools = true;
        request.second_text = second_text;
        generations.emplace_back(engine, sequences.emplace_back(engine.new_sequence()), std::move(request));
    }
    for (const Generation& generation : generations) {
        while (generation.status() == Generation::Status::Running) Generation::step(engine, generations);
        take(generation.pooled());
    }
}

}  // namespace quern
