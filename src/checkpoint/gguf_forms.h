// The ways of storing a GGUF tensor that no kernel reads, and that loading turns into one that they do.
#pragma once

#include <string>

#include "checkpoint/tensor.h"

namespace quern {

/// The bytes that a tensor takes in a GGUF file; zero if its type is unknown. Refuses a shape that its type cannot
/// hold.
uint64_t bytes_in_gguf(const Tensor& tensor);

/// Refuses a tensor, as the header of the file `origin` lists it, that would not run once loaded.
void require_loadable(const Tensor& tensor, const std::string& origin);

/// Replaces the tensors of quant/rearrangements.h, and NVFP4 ones that have a tensor of scales, with made ones that
/// run. They keep their `type_name`.
void make_runnable(TensorMap& tensors, const std::string& origin);

}  // namespace quern
