// Stands for this folder in a build without nvcc.
#include "backend/cuda/gpu.h"

namespace quern::cuda {

FoundGpus find_gpus() { return {{}, "this quern was built without CUDA"}; }

}  // namespace quern::cuda
