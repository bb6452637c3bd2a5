#pragma once

#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "backend/backend.h"
#include "backend/cpu/packed_matrix.h"
#include "base/mapping.h"

namespace quern::cpu {

/// Holds some of a graph's experts in a fixed amount of memory. Threads of its own read the others from their files as
/// they are asked for, and pack them in place of those that are used least. One thread at a time may call it.
///
/// A mixture is one Experts node. Its turn in a step is `choose`, and then `take` and `release` until none is left. An
/// expert that was asked for keeps its place until then, so a turn reads it at most once.
class ExpertCache {
public:
    /// What a graph's experts take in a cache.
    struct Sizes {
        static Sizes of(const Graph& graph);

        size_t least_bytes() const;
        size_t buffer_bytes() const;

        size_t stored_bytes = 0;  ///< Of all of them, in their files.
        size_t slot_bytes = 0;    ///< The largest, packed.
        size_t matrix_bytes = 0;  ///< The largest.
    };

    ExpertCache(const Graph& graph, size_t bytes, bool locks);
    ExpertCache(const ExpertCache&) = delete;
    ExpertCache& operator=(const ExpertCache&) = delete;
    ~ExpertCache();

    /// Null for any other than an expert's. It has strips only from `take` to `release`.
    const PackedMatrix* find(const Matrix& matrix) const;
    int mixture_of(const op::Experts& op) const;

    /// Between steps: uses only so many of its bytes, and gives the rest back to the system.
    void resize(size_t bytes);
    /// Forgets what a step that failed had asked for.
    void start_step();
    /// Starts to read the experts that have a weight in any of these rows.
    void choose(int mixture, ConstView weights, int rows);
    /// The same for a guess, which is read only while the disk has nothing else to do, and while guesses prove good.
    void expect(int mixture, ConstView weights, int rows);
    /// Waits for some more of the chosen experts. Empty once all have been taken. Throws if a read failed.
    std::span<const int> take(int mixture);
    /// Those that were taken last may now be evicted.
    void release(int mixture);

    ExpertCounts counts() const;
    /// Drops the files from the system's cache, where loading the other weights has left much of them.
    void uncache_files() const;

private:
    static constexpr int kNowhere = -1;
    static constexpr int kMatrices = 3;

    enum class Wish { None, Expected, Chosen, Taken };

    struct Expert {
        bool is_ready() const { return slot != kNowhere && unread == 0; }

        std::array<Matrix, kMatrices> stored;
        std::array<PackedMatrix, kMatrices> packed;
        int mixture = 0;
        int slot = kNowhere;
        int unread = 0;     // matrices
        int unclaimed = 0;  // those of them that no reader has begun
        Wish wish = Wish::None;
        bool was_guessed = false;
        bool is_unused = false;  // since it was read
        double uses = 0;         // each counts for more than those before it
    };

    std::span<Expert> experts_of(int mixture);
    int slots_in(size_t bytes) const;
    void stop();
    void read_as_asked(std::span<std::byte> buffer);
    /// An expert with a matrix that is due to be read, or null.
    Expert* next_to_read();
    bool give_slot(Expert& expert);
    Expert* least_useful();

    Sizes sizes_;
    std::vector<Expert> experts_;
    std::vector<int> starts_;                              // each mixture's first expert, and then the count
    std::map<const Tensor*, std::pair<int, int>> places_;  // the expert, and which of its matrices
    Mapping slots_;
    Mapping buffers_;
    std::vector<int> taken_;

    mutable std::mutex mutex_;  // for all below, and each expert's state
    std::condition_variable has_work_;
    std::condition_variable has_progress_;
    std::vector<Expert*> occupants_;  // by slot, as far as they are in use
    std::vector<Expert*> chosen_;     // those with matrices that no reader has begun
    std::vector<Expert*> expected_;   // likewise
    int slot_count_ = 0;
    int current_mixture_ = 0;
    double use_weight_ = 1;
    double guess_quality_ = 1;  // the share of late guesses that were right
    ExpertCounts counts_;
    std::exception_ptr failure_;
    bool is_stopping_ = false;
    std::vector<std::thread> readers_;
};

}  // namespace quern::cpu
