#include "backend/cpu/kernels/portable.h"

#include "backend/cpu/kernels/table.h"

namespace quern::cpu {

Kernels portable_kernels() { return make_kernels<Portable>("portable", portable_product); }

}  // namespace quern::cpu
