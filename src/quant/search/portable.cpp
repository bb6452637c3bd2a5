#include "quant/search/plans.h"

namespace quern::format {

Search portable_search(TensorType type) { return search_for(type); }

}  // namespace quern::format
