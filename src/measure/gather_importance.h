#pragma once

#include <functional>

#include "checkpoint/importance.h"
#include "engine/engine.h"
#include "measure/text_chunks.h"

namespace quern {

enum class Head { LeftOut, Included };

/// Runs the text, and sums the squared inputs of each matrix, under its name in the checkpoint. A tensor that the text
/// never reaches, such as a vision tower's, gets no entry. The sums depend on neither threads nor batch size.
Importance gather_importance(Model model, EngineOptions options, const TextChunks& chunks, Head head,
                             const std::function<void(int chunks_done)>& on_progress);

}  // namespace quern
