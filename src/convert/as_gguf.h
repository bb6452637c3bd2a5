#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "models/model.h"

namespace quern {

/// The same model in llama.cpp's dialect of GGUF, with tensors that are made from the folder's as they are read. It
/// keeps the folder's path, where its tokenizer and template still are. A GGUF checkpoint is returned as it is.
Checkpoint as_gguf(const Checkpoint& checkpoint);

struct TracedGguf {
    Checkpoint checkpoint;
    Model model;
};

/// The same with its trace, which converting a folder makes in any case.
TracedGguf as_traced_gguf(const Checkpoint& checkpoint);

/// The keys that only quern reads. With any of them, other engines run a different model.
std::vector<std::string> own_keys(const Metadata& gguf);

}  // namespace quern
