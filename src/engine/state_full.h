#pragma once

#include "base/error.h"

namespace quern {

/// Other sequences hold the state that one needs.
class StateFull : public Error {
public:
    StateFull()
        : Error("the model's state is full; free a sequence, or load the model with more sequences or memory") {}
};

}  // namespace quern
