#pragma once

#include "base/error.h"

namespace quern::jinja {

/// The template called `raise_exception`: it works, and objects to its input.
class Refusal : public Error {
public:
    using Error::Error;
};

}  // namespace quern::jinja
