#pragma once

#include <array>
#include <map>
#include <vector>

#include "backend/backend.h"

namespace quern {

/// The reference back end's keys and values: defines the ops that use caches, for every KvType.
class ReferenceCaches {
public:
    using Vector = std::vector<double>;

    ReferenceCaches(const Graph& graph, const Capacity& capacity);

    void copy(const PageCopy& copy);
    void store(const op::Store& op, const Batch& batch, const Row& row, const Vector& keys, const Vector& values);
    Vector attend(const op::Attend& op, const Batch& batch, const Row& row, const Vector& queries) const;
    /// No `positions` means all.
    Vector attend(const op::AttendLatent& op, const Batch& batch, const Row& row, const Vector& queries,
                  const Vector& positions) const;
    /// Each position's.
    Vector scores(const op::Select& op, const Batch& batch, const Row& row, const Vector& queries,
                  const Vector& weights) const;

private:
    /// One position's heads, as they come back out of storage.
    struct Cached {
        Vector keys;
        Vector values;
    };

    using Seen = std::vector<const Cached*>;

    Seen seen_by(int cache, const Batch& batch, const Row& row) const;
    /// Each result has the first `size` features of the values. `own` is the queries' place among what they see.
    Vector attend(const op::Attend& op, const Seen& seen, int own, const Vector& queries, int size) const;

    std::vector<CacheSpec> specs_;
    std::vector<int> group_of_cache_;
    KvType kv_type_;
    std::map<std::pair<int, PageId>, std::array<Cached, kPagePositions>> pages_;  // by cache and page
};

}  // namespace quern
