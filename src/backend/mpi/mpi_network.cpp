// MPI's own waits spin, and its transfers move only while it is being called. So here every wait is a poll that soon
// gives way to sleep, and a second thread keeps messages moving while the rank computes. That thread also trades pulses
// with rank 0, since a launcher notices a process that dies, but not a host or a link that does.
#include <dlfcn.h>

#include <algorithm>
#include <condition_variable>
#include <filesystem>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "backend/mpi/network.h"

namespace quern::mpi {

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Ranks wait this long for each other within a step, and sleep would be slower than that.
constexpr auto kSpin = 2ms;
/// After that, a wait ends late by at most this part of its length.
constexpr int kPartOfWait = 64;
constexpr Clock::duration kLongestSleep = 10ms;
constexpr auto kBusyTick = 2ms;
constexpr auto kPulseInterval = 250ms;

std::unique_ptr<MpiCalls> start_mpi() {
    const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    for (const char* place : {"libquern_mpi.so", "../lib/quern/libquern_mpi.so"}) {
        if (!std::filesystem::exists(folder / place)) continue;
        // Global, since MPI opens parts of its own that need it. It is never closed.
        void* library = ::dlopen((folder / place).c_str(), RTLD_NOW | RTLD_GLOBAL);
        void* start = library != nullptr ? ::dlsym(library, "quern_start_mpi_v1") : nullptr;
        if (start == nullptr) fail("cannot open MPI: {}; install the one that quern was built with", ::dlerror());
        return std::unique_ptr<MpiCalls>(reinterpret_cast<decltype(&quern_start_mpi_v1)>(start)());
    }
    fail("there is no libquern_mpi.so beside the program; install Open MPI's headers, and build quern again");
}

class MpiNetwork : public Network {
public:
    MpiNetwork(std::unique_ptr<MpiCalls> calls, NetworkOptions options)
        : Network(calls->place()), calls_(std::move(calls)), options_(std::move(options)) {
        for (int rank = 0; rank < place().ranks; ++rank) {
            if ((rank == 0) != (place().rank == 0)) peers_.push_back({rank, fmt::format("rank {}", rank)});
        }
        keeper_ = std::thread([this] { keep_going(); });
    }
    MpiNetwork(const MpiNetwork&) = delete;
    MpiNetwork& operator=(const MpiNetwork&) = delete;

    ~MpiNetwork() override {
        {
            const std::scoped_lock lock(mutex_);
            is_leaving_ = true;
            for (const Peer& peer : peers_) start_send(peer.rank, kPulseTag, {});
        }
        wake_.notify_one();
        keeper_.join();
    }

    void receive(int from, int tag, std::span<std::byte> bytes) override {
        std::unique_ptr<MpiCalls::Transfer> transfer;
        wait_for(from, [&] {
            if (!transfer) transfer = calls_->start_receive(from, tag, bytes);
            return transfer->is_done();
        });
    }

    Packet receive(int from, int tag) override {
        std::optional<size_t> size;
        wait_for(from, [&] { return (size = calls_->probe(from, tag)).has_value(); });
        Packet message(size.value_or(0));
        receive(from, tag, message);
        return message;
    }

    void abort(const std::string& reason) override {
        const std::scoped_lock lock(mutex_);
        end_job(reason);
    }

private:
    struct Outgoing {
        int to = 0;
        Packet bytes;
        std::unique_ptr<MpiCalls::Transfer> transfer;
    };
    /// Its pulses hold its name. An empty one is its last.
    struct Peer {
        int rank;
        std::string name;
        Clock::duration silence{};
        bool has_left = false;
    };

    void post(int to, int tag, std::span<const std::byte> bytes) override {
        const std::scoped_lock lock(mutex_);
        start_send(to, tag, bytes);
        forget_delivered();
        const Clock::time_point now = Clock::now();
        if (std::exchange(busy_until_, now + 1s) < now) wake_.notify_one();
    }

    void wait_for(int rank, const std::function<bool()>& has_happened) {
        for (const Clock::time_point start = Clock::now();;) {
            if (const std::scoped_lock lock(mutex_); talking_to(rank, has_happened)) return;
            const Clock::duration waited = Clock::now() - start;
            waited < kSpin ? std::this_thread::yield()
                           : std::this_thread::sleep_for(std::min(waited / kPartOfWait, kLongestSleep));
        }
    }

    // The rest need the mutex.

    [[noreturn]] void end_job(const std::string& reason) {
        options_.report(reason);
        calls_->abort();
        std::_Exit(1);
    }

    template <class Call>
    std::invoke_result_t<Call> talking_to(int rank, const Call& call) {
        try {
            return call();
        } catch (const std::exception& error) {
            end_job(fmt::format("{} cannot reach rank {}: {}", own_name(place().rank), rank, error.what()));
        }
    }

    void start_send(int to, int tag, std::span<const std::byte> bytes) {
        if (spare_.empty()) spare_.emplace_back();
        outgoing_.splice(outgoing_.end(), spare_, spare_.begin());
        Outgoing& message = outgoing_.back();
        message.to = to;
        message.bytes.assign(bytes.begin(), bytes.end());
        message.transfer = talking_to(to, [&] { return calls_->start_send(to, tag, message.bytes); });
    }

    void forget_delivered() {
        for (auto next = outgoing_.begin(); next != outgoing_.end();) {
            const auto message = next++;
            if (talking_to(message->to, [&] { return message->transfer->is_done(); }))
                spare_.splice(spare_.begin(), outgoing_, message);
        }
    }

    void listen_to(Peer& peer, Clock::duration elapsed) {
        peer.silence += elapsed;
        while (const std::optional<size_t> size = calls_->probe(peer.rank, kPulseTag)) {
            std::string name(*size, ' ');
            const auto transfer = calls_->start_receive(peer.rank, kPulseTag, std::as_writable_bytes(std::span(name)));
            while (!transfer->is_done()) continue;  // one so short has come whole
            peer = {peer.rank, name, {}, name.empty()};
        }
        if (peer.has_left || peer.silence < std::chrono::duration<double>(options_.patience)) return;
        end_job(fmt::format("{} has been silent for {} seconds; check that host and the network", peer.name,
                            options_.patience));
    }

    void keep_going() {
        const std::string name = own_name(place().rank);
        std::unique_lock lock(mutex_);
        Clock::time_point next_pulse = Clock::now();
        for (Clock::time_point last = next_pulse;
             !is_leaving_ || !outgoing_.empty() || !std::ranges::all_of(peers_, &Peer::has_left);) {
            const Clock::time_point now = Clock::now();
            // Time for which this process was itself suspended counts against no one.
            const Clock::duration elapsed = std::min<Clock::duration>(now - std::exchange(last, now), kPulseInterval);
            for (Peer& peer : peers_) {
                if (now >= next_pulse && !is_leaving_) start_send(peer.rank, kPulseTag, std::as_bytes(std::span(name)));
                talking_to(peer.rank, [&] { listen_to(peer, elapsed); });
            }
            if (now >= next_pulse) next_pulse = now + kPulseInterval;
            forget_delivered();
            const bool is_busy = is_leaving_ || !outgoing_.empty() || now < busy_until_;
            wake_.wait_until(lock, is_busy ? now + kBusyTick : next_pulse);
        }
    }

    std::unique_ptr<MpiCalls> calls_;
    NetworkOptions options_;
    std::mutex mutex_;
    std::condition_variable wake_;
    std::list<Outgoing> outgoing_;
    std::list<Outgoing> spare_;  // for their buffers
    std::vector<Peer> peers_;    // rank 0's are all others, and theirs is rank 0
    Clock::time_point busy_until_;
    bool is_leaving_ = false;
    std::thread keeper_;
};

}  // namespace

std::unique_ptr<Network> join_with_mpi(NetworkOptions options) {
    return std::make_unique<MpiNetwork>(start_mpi(), std::move(options));
}

}  // namespace quern::mpi
