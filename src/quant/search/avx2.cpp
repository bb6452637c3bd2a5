// Compiled for AVX2, which gives lanes.h twice the lanes.
#if defined(__x86_64__)

#include "quant/search/plans.h"

namespace quern::format {

Search avx2_search(TensorType type) { return search_for(type); }

}  // namespace quern::format

#endif
