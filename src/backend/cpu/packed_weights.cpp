#include "backend/cpu/packed_weights.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/cpu/expert_cache.h"
#include "base/checked.h"
#include "base/machine.h"

namespace quern::cpu {

namespace {

bool is_for_images(const Node& node) {
    return node.rows.of == Rows::Of::Patches || node.rows.of == Rows::Of::SightedTokens;
}

int bands_of(const std::vector<Matrix>& parts) {
    int bands = 0;
    for (const Matrix& part : parts) bands += divide_up(rows_of(part), kBandRows);
    return bands;
}

/// Calls `visit(matrix, first row, end row)` for what each matrix has of a loop's bands [first, end).
template <class Loop, class Visit>
void for_each_matrix(const Loop& loop, int first, int end, Visit visit) {
    for (const Matrix& part : loop.parts) {
        const int bands = divide_up(rows_of(part), kBandRows);
        const auto row = [&](int band) { return band >= bands ? rows_of(part) : std::max(band, 0) * kBandRows; };
        if (row(first) < row(end)) {
            visit(part, row(first), row(end));
            if (loop.partner) visit(loop.partner, row(first), row(end));
        }
        first -= bands;
        end -= bands;
    }
}

/// Packing would otherwise go on until the kernel killed the process, with no message.
void require_memory_for(size_t bytes) {
    if (const auto size = static_cast<double>(bytes); size > memory_limit()) {
        fail(
            "the weights need {:.1f} GB of memory, and this process can have {:.1f} GB; use a smaller model or a more "
            "quantized file",
            size / 1e9, memory_limit() / 1e9);
    }
}

}  // namespace

PackedWeights::PackedWeights(const Graph& graph, ThreadTeam& team, const Options& options, const Progress& on_packed)
    : options_(options) {
    for (const Node& node : graph.nodes) {
        if (!is_for_images(node)) add(node.op, for_text_);
    }
    for (const Node& node : graph.nodes) {
        if (is_for_images(node)) add(node.op, for_images_);
    }
    if (options.locks || options.cache != nullptr) {
        for (const Node& node : graph.nodes) {
            if (const auto* lookup = std::get_if<op::Lookup>(&node.op))
                add(Loop{{lookup->table}, nullptr, /*keeps_rows=*/true}, is_for_images(node) ? for_images_ : for_text_);
        }
    }
    require_memory_for(for_text_.bytes);
    pack(for_text_, team, on_packed);
}

void PackedWeights::pack_for_images(ThreadTeam& team) {
    if (for_images_.loops.empty()) return;
    require_memory_for(checked_add(for_text_.bytes, for_images_.bytes, "the size of the weights"));
    pack(for_images_, team);
}

const PackedMatrix* PackedWeights::find(const Matrix& matrix) const {
    if (const auto found = matrices_.find(matrix.get()); found != matrices_.end()) return &found->second;
    return options_.cache != nullptr ? options_.cache->find(matrix) : nullptr;
}

void PackedWeights::add(const Op& op, Packing& packing) {
    if (const auto* mixture = std::get_if<op::Experts>(&op)) {
        if (options_.cache != nullptr) return;
        for (const op::Experts::Expert& expert : mixture->experts) {
            add(Loop{{expert.gate.weight}, expert.up.weight}, packing);
            add(Loop{{expert.down.weight}}, packing);
        }
    } else if (const auto* linear = std::get_if<op::Linear>(&op); linear != nullptr && linear->partner) {
        add(Loop{{linear->parts.front().weight}, linear->partner->weight}, packing);
    } else {
        add(Loop{multiplied_matrices(op), nullptr, linear != nullptr && linear->sparse_input().has_value()}, packing);
    }
}

void PackedWeights::add(Loop loop, Packing& packing) {
    // A matrix lies where its first use wants it.
    const auto claim = [&](const Matrix& matrix) {
        const PackedMatrix packed{matrix->type, rows_of(matrix), columns_of(matrix), loop.keeps_rows, options_.streams};
        if (!matrices_.try_emplace(matrix.get(), packed).second) return false;
        packing.bytes = checked_add(packing.bytes, packed.room(), "the size of the weights");
        return true;
    };
    std::erase_if(loop.parts, std::not_fn(claim));
    if (loop.partner && !claim(loop.partner)) loop.partner = nullptr;
    if (loop.partner && loop.parts.empty()) loop.parts.push_back(std::exchange(loop.partner, nullptr));
    if (!loop.parts.empty()) packing.loops.push_back(std::move(loop));
}

void PackedWeights::pack(Packing& packing, ThreadTeam& team, const Progress& on_packed) {
    place(packing, team.size());
    for (size_t bytes = 0; const Loop& loop : packing.loops) {
        fill(loop, team);
        for_each_matrix(loop, 0, bands_of(loop.parts),
                        [&](const Matrix& matrix, int, int) { bytes += stored_bytes(*matrix); });
        if (on_packed) on_packed(bytes);
    }
    packing.loops = {};
}

void PackedWeights::place(Packing& packing, int workers) {
    const auto for_each_strip = [&](auto visit) {
        for (const Loop& loop : packing.loops) {
            const Shares shares{bands_of(loop.parts), workers};
            for (int band = 0; band < shares.count; ++band) {
                for_each_matrix(loop, band, band + 1, [&](const Matrix& matrix, int first, int end) {
                    for (int strip = first / kStripRows; strip < divide_up(end, kStripRows); ++strip)
                        visit(matrices_.at(matrix.get()), strip,
                              shares.owner(band) * options_.streams + strip % options_.streams);
                });
            }
        }
    };
    // Their sizes, and then where they have got to.
    std::vector<size_t> streams(static_cast<size_t>(workers) * options_.streams);
    for_each_strip(
        [&](PackedMatrix& matrix, int /*strip*/, int stream) { streams[stream] += matrix.room_for_strip(); });
    std::exclusive_scan(streams.begin(), streams.end(), streams.begin(), size_t{0});
    packing.memory = Mapping::of_zeros(packing.bytes);
    if (options_.locks) packing.memory.lock();
    for_each_strip([&](PackedMatrix& matrix, int strip, int stream) {
        matrix.strips.resize(divide_up(matrix.rows, kStripRows));
        matrix.strips[strip] = packing.memory.data() + streams[stream];
        streams[stream] += matrix.room_for_strip();
    });
}

void PackedWeights::fill(const Loop& loop, ThreadTeam& team) {
    const Tensor& first = *loop.parts.front();
    // Made rows can take far longer than stored ones, so they are shared out more finely.
    const size_t task_bytes = first.maker ? size_t{128} << 10 : size_t{4} << 20;
    const int bands = bands_of(loop.parts);
    const auto task_bands = static_cast<int>(divide_up(task_bytes, std::max<size_t>(kBandRows * first.row_size(), 1)));
    const Shares tasks{bands, round_up(divide_up(bands, task_bands), team.size())};
    team.for_each(tasks.workers, [&](int task, int /*worker*/) {
        for_each_matrix(loop, tasks.start(task), tasks.start(task + 1), [&](const Matrix& matrix, int row, int end) {
            find(matrix)->pack_rows(*matrix, row, end);
            matrix->release_rows(row, end - row);
        });
    });
    for_each_matrix(loop, 0, bands, [](const Matrix& matrix, int /*row*/, int end) {
        if (matrix->maker) matrix->release_rows(0, end);
    });
}

}  // namespace quern::cpu
