#include "scheduler/loadable_model.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/gpu.h"
#include "graph/context.h"

namespace quern {

LoadableModel::LoadableModel(Model traced, const EngineOptions& engine_options, Digest content)
    : model(std::move(traced)),
      options(engine_options),
      plan(model, options),
      identity(digest_of(content, type_name(options.kv_type.keys), type_name(options.kv_type.values),
                         options.kv_type.rotates, chosen_instruction_set(options.instruction_set))) {
    if (is_long_context(model.graph, plan.asked_context())) identity = digest_of(identity, std::string("long context"));
    if (plan.capacity().state.drafts_have_cache) identity = digest_of(identity, std::string("predictor"));
    // A page's layout, and the last bits of what it holds, depend on what ran where.
    if (plan.spread()) identity = digest_of(identity, plan.spread()->layout);
    if (!plan.fit()) return;
    const Placement& placement = plan.fit()->placement;
    identity = digest_of(identity, placement.devices);
    for (int device = 1; device < placement.device_count(); ++device) {
        if (placement.uses(device)) identity = digest_of(identity, placement.gpu(device).facts().model);
    }
}

}  // namespace quern
