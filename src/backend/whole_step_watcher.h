#pragma once

#include "backend/step_watcher.h"

namespace quern {

/// For a back end whose ops run elsewhere: shows a watcher, which may be null, each step of tokens as one go.
class WholeStepWatcher {
public:
    WholeStepWatcher(StepWatcher* watcher, const Graph& graph) : watcher_(watcher) {
        if (watcher_ == nullptr) return;
        watcher_->loaded(graph);
        for (const Node& node : graph.nodes) rows_.push_back(node.rows);
    }

    void starting(const Batch& batch) const {
        if (!watches(batch)) return;
        for (NodeId id = 0; id < std::ssize(rows_); ++id) {
            if (!batch.rows(rows_[id]).empty()) watcher_->will_compute(id, batch, {});
        }
        watcher_->starting();
    }
    void finished(const Batch& batch) const {
        if (watches(batch)) watcher_->finished();
    }

private:
    bool watches(const Batch& batch) const { return watcher_ != nullptr && !batch.is_image(); }

    StepWatcher* watcher_;
    std::vector<Rows> rows_;  // by node
};

}  // namespace quern
