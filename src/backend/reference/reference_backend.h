#pragma once

#include <memory>

#include "backend/backend.h"

namespace quern {

/// Defines what each op computes, in plain loops and double precision. Tests hold the fast back ends against it.
/// Unlike them, it does not round activations to meet quantized weights.
std::unique_ptr<Backend> make_reference_backend(Graph graph, const Capacity& capacity);

}  // namespace quern
