#pragma once

namespace quern::mpi {

/// How ranks share a model: each has some of its layers, or a part of every one.
enum class Split { Layer, Tensor };

}  // namespace quern::mpi
