#pragma once

#include <functional>
#include <map>

#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/thread_team.h"
#include "base/mapping.h"
#include "graph/graph.h"

namespace quern::cpu {

class ExpertCache;

/// Every matrix that a graph multiplies by, packed into huge pages.
///
/// Each worker has `streams` streams of memory, among which the strips of its shares are dealt, in the order in which a
/// step reads them. It packs them too, so on a machine with several memory nodes they lie on its own.
class PackedWeights {
public:
    struct Options {
        int streams = 1;
        const ExpertCache* cache = nullptr;  ///< If set, it has the experts.
        bool locks = false;                  ///< The weights are never swapped out.
    };

    using Progress = std::function<void(size_t bytes)>;

    /// Gives the file's pages back as it goes, so the weights are never resident twice.
    PackedWeights(const Graph& graph, ThreadTeam& team, const Options& options, const Progress& on_packed = {});

    /// The weights that only images need cost no memory until this is first called.
    void pack_for_images(ThreadTeam& team);

    /// Null for a matrix that is only looked up in, unless the weights are locked or the experts are on disk.
    const PackedMatrix* find(const Matrix& matrix) const;

private:
    /// The matrices that one loop of a routine multiplies by. Its bands are numbered through the parts.
    struct Loop {
        std::vector<Matrix> parts;
        Matrix partner{};  ///< Each of its bands is used right after the same one of the only part.
        bool keeps_rows = false;
    };
    struct Packing {
        std::vector<Loop> loops;  ///< Not yet packed.
        size_t bytes = 0;
        Mapping memory;
    };

    void add(const Op& op, Packing& packing);
    void add(Loop loop, Packing& packing);
    void pack(Packing& packing, ThreadTeam& team, const Progress& on_packed = {});
    void place(Packing& packing, int workers);
    void fill(const Loop& loop, ThreadTeam& team);

    Options options_;
    std::map<const Tensor*, PackedMatrix> matrices_;
    Packing for_text_;
    Packing for_images_;
};

}  // namespace quern::cpu
