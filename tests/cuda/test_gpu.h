// The program's first GPU, real or emulated, as a test wants it to seem.
#pragma once

#include <gtest/gtest.h>

#include "backend/cuda/gpu.h"
#include "base/error.h"

namespace quern::test {

inline const cuda::Gpu& first_gpu() {
    static const auto* const found = new cuda::FoundGpus(cuda::find_gpus());  // kept past the runtime's own exit
    if (found->gpus.empty()) fail("there is no GPU to test: {}", found->why_none);
    return *found->gpus.front();
}

/// What a GPU has been asked to do.
struct Tally {
    int launches = 0;  ///< Outside of graphs.
    int recordings = 0;
    int replays = 0;
    int waits = 0;
    int allocations = 0;
    size_t held_bytes = 0;
    /// The unit roundoff of the narrowest type that a launch has multiplied in, if that was not F32.
    double roundoff = 0;
    std::array<int, std::variant_size_v<cuda::Launch>> by_kind{};

    template <class Kind>
    int count() const {
        return by_kind[cuda::Launch(Kind{}).index()];
    }
};

class TestGpu : public cuda::Gpu {
public:
    struct Options {
        int index = 0;
        size_t room = size_t{1} << 30;  ///< Besides what is always left spare.
        bool has_cublas = true;
        bool is_turing = false;
    };

    explicit TestGpu(const Options& options) : Gpu(facts_for(options)), room(options.room) {}

    size_t free_bytes() const override { return Placement::kSpareBytes + room - tally.held_bytes; }
    std::unique_ptr<cuda::Queue> open_queue() const override { return std::make_unique<Queue>(tally); }
    std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const override {
        return first_gpu().allocate_pinned(bytes);
    }

    bool can_join_teams() const override { return first_gpu().can_join_teams(); }
    cuda::TeamTicket start_team() const override { return first_gpu().start_team(); }
    std::unique_ptr<cuda::Team> join_team(const cuda::TeamTicket& ticket, int member, int members,
                                          size_t values) const override {
        return first_gpu().join_team(ticket, member, members, values);
    }

    size_t room;
    mutable Tally tally;

private:
    class Queue : public cuda::Queue {
    public:
        explicit Queue(Tally& tally) : tally_(tally) {}
        ~Queue() override { tally_.held_bytes -= held_; }

        std::byte* allocate(size_t bytes) override {
            ++tally_.allocations;
            tally_.held_bytes += bytes;
            held_ += bytes;
            return real_->allocate(bytes);
        }
        void fill(std::byte* to, size_t bytes, uint8_t value) override { real_->fill(to, bytes, value); }
        void copy(void* to, const void* from, size_t bytes) override { real_->copy(to, from, bytes); }
        void copy_rows(Target to, Source from, size_t bytes, int rows) override {
            real_->copy_rows(to, from, bytes, rows);
        }
        void launch(const cuda::Launch& launch) override {
            ++tally_.launches;
            ++tally_.by_kind[launch.index()];
            tally_.roundoff = std::max(tally_.roundoff, roundoff_of(launch));
            real_->launch(launch);
        }
        Replay record(const std::function<void()>& enqueue) override {
            ++tally_.recordings;
            const int launches = tally_.launches;
            Replay replay = real_->record(enqueue);
            tally_.launches = launches;
            EXPECT_TRUE(replay) << "a step could not be recorded";
            if (!replay) return {};
            return [this, replay] {
                ++tally_.replays;
                replay();
            };
        }
        void finish() override {
            ++tally_.waits;
            real_->finish();
        }

    private:
        static double roundoff_of(const cuda::Launch& launch) {
            const auto* product = std::get_if<cuda::CublasProduct>(&launch);
            if (product != nullptr && product->type != TensorType::F32)
                return product->type == TensorType::BF16 ? 0x1p-8 : 0x1p-11;
            return std::holds_alternative<cuda::TiledProduct>(launch) ||
                           std::holds_alternative<cuda::TiledAttention>(launch)
                       ? 0x1p-11
                       : 0;
        }

        Tally& tally_;
        size_t held_ = 0;
        std::unique_ptr<cuda::Queue> real_ = first_gpu().open_queue();
    };

    static Facts facts_for(const Options& options) {
        Facts facts = first_gpu().facts();
        facts.index = options.index;
        facts.has_cublas = facts.has_cublas && options.has_cublas;
        if (options.is_turing) facts.capability = 75;
        return facts;
    }
};

inline std::shared_ptr<TestGpu> make_gpu(const TestGpu::Options& options = {}) {
    return std::make_shared<TestGpu>(options);
}

}  // namespace quern::test
