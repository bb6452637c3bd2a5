#pragma once

#include <memory>
#include <vector>

#include "grammar/rules.h"

namespace quern::grammar {

struct Workspace;

class Grammar {
public:
    explicit Grammar(std::vector<Rule> finished) : rules(std::move(finished)) {}

    std::vector<Rule> rules;
    /// What its matchers have worked out so far, for the next one to start from.
    mutable std::shared_ptr<Workspace> workspace;
};

}  // namespace quern::grammar
