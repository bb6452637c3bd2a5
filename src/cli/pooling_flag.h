#pragma once

#include <optional>

#include "cli/flags.h"
#include "models/model.h"

namespace quern::cli {

/// --pooling, which overrides the model's own.
class PoolingFlag {
public:
    Flag declare(Flags& flags) {
        return flags
            .choice("--pooling", {"mean", "cls", "last", "rank"}, "mean, cls or last (default: the model's way)",
                    [this](const std::string& name) {
                        using enum Pooling::Kind;
                        kind_ = name == "mean" ? Mean : name == "cls" ? First : name == "last" ? Last : Rank;
                    })
            .value_name("HOW");
    }

    void apply(Model& model, const std::string& name) const {
        if (!kind_) return;
        const bool ranks = model.pooling.kind == Pooling::Kind::Rank;
        if (ranks != (kind_ == Pooling::Kind::Rank))
            fail("{} has {} head for ranking; leave out --pooling", name, ranks ? "a" : "no");
        model.pooling.kind = *kind_;
    }

private:
    std::optional<Pooling::Kind> kind_;
};

}  // namespace quern::cli
