#include "layers/pooling.h"

#include "base/error.h"

namespace quern {

std::optional<Pooling> Pooling::stated(const Config& config) {
    constexpr Name kKind = "pooling_type";
    const Config top = config.section("");
    const int kind = top.has(kKind) ? top.count(kKind, 0, static_cast<int>(Kind::Rank)) : 0;
    if (kind == 0) return std::nullopt;
    if (kind == static_cast<int>(Kind::Rank)) return Pooling{Kind::Rank, false};
    return Pooling{static_cast<Kind>(kind), top.get("normalize_embeddings", true)};
}

void Pooling::refuse_to_generate() const {
    if (kind == Kind::Rank)
        fail("this model ranks texts, and cannot write any; use it with /v1/rerank or 'quern embed --query'");
    fail("this model embeds texts, and cannot write any; use it with /v1/embeddings or 'quern embed'");
}

}  // namespace quern
