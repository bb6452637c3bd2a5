// Safetensors folders whose matrices are FP8 or MXFP4, with their scales in other tensors.
#pragma once

#include "checkpoint/metadata.h"
#include "checkpoint/tensor.h"

namespace quern {

/// Refuses a config.json whose weights were written by any other quantizer, such as AWQ or GPTQ.
void require_known_quantization(const Metadata& config);

/// Replaces each quantized matrix and its scales with one made tensor, under the name that it had before quantizing.
void join_scales(TensorMap& tensors, const Metadata& config, const std::string& origin);

}  // namespace quern
