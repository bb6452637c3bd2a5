#include "backend/cpu/expert_cache.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/signals.h"

namespace quern::cpu {

namespace {

/// Enough reads at once to keep a solid-state disk busy while some of them are being packed.
constexpr int kReaders = 6;
constexpr int kLeastSlots = 4;
/// A use counts half as much after about 70 steps.
constexpr double kUseGrowth = 1.01;
/// A wrong guess holds up a read that is needed for about as long as a right one saves.
constexpr double kLeastGuessQuality = 0.6;
constexpr int kGuessMemory = 64;

std::array<Matrix, 3> matrices_of(const op::Experts::Expert& expert) {
    return {expert.gate.weight, expert.up.weight, expert.down.weight};
}

PackedMatrix shape_of(const Matrix& matrix) { return {matrix->type, rows_of(matrix), columns_of(matrix)}; }

void for_each_mixture(const Graph& graph, auto visit) {
    for (const Node& node : graph.nodes) {
        if (const auto* mixture = std::get_if<op::Experts>(&node.op)) visit(*mixture);
    }
}

int count_users(ConstView weights, int rows, int expert) {
    int users = 0;
    for (int row = 0; row < rows; ++row) users += weights.row(row)[expert] != 0 ? 1 : 0;
    return users;
}

void read_and_pack(const Tensor& stored, const PackedMatrix& packed, std::span<std::byte> buffer) {
    if (packed.rows % kStripRows != 0) std::fill_n(packed.strips.back(), packed.strip_bytes(), std::byte{0});
    if (stored.maker || !stored.file) {
        packed.pack_rows(stored, 0, packed.rows);
        return stored.release_rows(0, packed.rows);
    }
    Tensor copy = stored;
    copy.bytes = stored.file->read(stored.bytes, buffer);
    packed.pack_rows(copy, 0, packed.rows);
    if (copy.bytes.data() == stored.bytes.data()) stored.release_rows(0, packed.rows);  // it had no file to read
}

}  // namespace

ExpertCache::Sizes ExpertCache::Sizes::of(const Graph& graph) {
    Sizes sizes;
    for_each_mixture(graph, [&](const op::Experts& mixture) {
        for (const op::Experts::Expert& expert : mixture.experts) {
            size_t slot_bytes = 0;
            for (const Matrix& matrix : matrices_of(expert)) {
                slot_bytes += shape_of(matrix).room();
                sizes.stored_bytes += quern::stored_bytes(*matrix);
                sizes.matrix_bytes = std::max<size_t>(sizes.matrix_bytes, quern::stored_bytes(*matrix));
            }
            sizes.slot_bytes = std::max(sizes.slot_bytes, slot_bytes);
        }
    });
    return sizes;
}

size_t ExpertCache::Sizes::buffer_bytes() const { return kReaders * Mapping::room_to_read(matrix_bytes); }
size_t ExpertCache::Sizes::least_bytes() const { return buffer_bytes() + kLeastSlots * slot_bytes; }

ExpertCache::ExpertCache(const Graph& graph, size_t bytes, bool locks) : sizes_(Sizes::of(graph)) {
    QUERN_ASSERT(sizes_.slot_bytes > 0 && bytes >= sizes_.least_bytes());
    for_each_mixture(graph, [&](const op::Experts& mixture) {
        starts_.push_back(static_cast<int>(experts_.size()));
        for (const op::Experts::Expert& source : mixture.experts) {
            Expert expert{matrices_of(source), {}, static_cast<int>(starts_.size()) - 1};
            for (int i = 0; i < kMatrices; ++i) {
                expert.packed[i] = shape_of(expert.stored[i]);
                places_[expert.stored[i].get()] = {experts_.size(), i};
            }
            experts_.push_back(std::move(expert));
        }
    });
    starts_.push_back(static_cast<int>(experts_.size()));
    slot_count_ = slots_in(bytes);
    slots_ = Mapping::of_zeros(slot_count_ * sizes_.slot_bytes);
    buffers_ = Mapping::of_zeros(sizes_.buffer_bytes());
    if (locks) slots_.lock();
    const size_t each = sizes_.buffer_bytes() / kReaders;
    const auto for_the_readers = DeferredSignals::all();
    try {
        for (int i = 0; i < kReaders; ++i)
            readers_.emplace_back([this, i, each] { read_as_asked({buffers_.data() + i * each, each}); });
    } catch (const std::system_error& error) {
        stop();
        fail("cannot start the threads that read experts: {}; raise the limit on threads", error.what());
    }
}

ExpertCache::~ExpertCache() { stop(); }

void ExpertCache::stop() {
    {
        const std::lock_guard lock(mutex_);
        is_stopping_ = true;
    }
    has_work_.notify_all();
    for (std::thread& reader : readers_) reader.join();
}

const PackedMatrix* ExpertCache::find(const Matrix& matrix) const {
    const auto found = places_.find(matrix.get());
    return found != places_.end() ? &experts_[found->second.first].packed[found->second.second] : nullptr;
}

int ExpertCache::mixture_of(const op::Experts& op) const {
    return experts_[places_.at(op.experts.front().gate.weight.get()).first].mixture;
}

std::span<ExpertCache::Expert> ExpertCache::experts_of(int mixture) {
    return std::span(experts_).subspan(starts_[mixture], starts_[mixture + 1] - starts_[mixture]);
}

int ExpertCache::slots_in(size_t bytes) const {
    return static_cast<int>(std::min(experts_.size(), (bytes - sizes_.buffer_bytes()) / sizes_.slot_bytes));
}

void ExpertCache::resize(size_t bytes) {
    std::unique_lock lock(mutex_);
    slot_count_ = slots_in(bytes);
    QUERN_ASSERT(bytes >= sizes_.least_bytes() && slot_count_ * sizes_.slot_bytes <= slots_.bytes().size());
    if (std::ssize(occupants_) <= slot_count_) return;
    has_progress_.wait(lock, [&] { return std::ranges::all_of(occupants_, &Expert::is_ready); });
    for (; std::ssize(occupants_) > slot_count_; occupants_.pop_back()) occupants_.back()->slot = kNowhere;
    slots_.discard(slots_.bytes().subspan(slot_count_ * sizes_.slot_bytes));
}

void ExpertCache::start_step() {
    std::unique_lock lock(mutex_);
    constexpr double kLargestWeight = 1e100;
    const double scale = use_weight_ > kLargestWeight ? 1 / kLargestWeight : 1;
    use_weight_ *= kUseGrowth * scale;
    for (Expert& expert : experts_) {
        expert.uses *= scale;
        expert.wish = Wish::None;
        expert.was_guessed = false;
    }
    if (!failure_) return;
    // Any slot may be the one that is half read.
    has_progress_.wait(lock, [&] { return std::ranges::all_of(occupants_, &Expert::is_ready); });
    for (Expert* expert : std::exchange(occupants_, {})) expert->slot = kNowhere;
    failure_ = nullptr;
}

void ExpertCache::choose(int mixture, ConstView weights, int rows) {
    const std::lock_guard lock(mutex_);
    current_mixture_ = mixture;
    for (int index = 0; Expert & expert : experts_of(mixture)) {
        const int users = count_users(weights, rows, index++);
        if (std::exchange(expert.was_guessed, false)) {
            ++counts_.guesses;
            counts_.right_guesses += users > 0 ? 1 : 0;
            guess_quality_ += ((users > 0 ? 1 : 0) - guess_quality_) / kGuessMemory;
        }
        expert.wish = users > 0 ? Wish::Chosen : Wish::None;
        if (users == 0) continue;
        // A prompt uses nearly all experts, and says which are popular only by how many of its tokens do.
        expert.uses += use_weight_ * users / std::sqrt(rows);
        ++counts_.uses;
        counts_.hits += expert.slot != kNowhere && !expert.is_unused ? 1 : 0;
        if (expert.slot == kNowhere || expert.unclaimed > 0) chosen_.push_back(&expert);
    }
    if (!chosen_.empty()) has_work_.notify_all();
}

void ExpertCache::expect(int mixture, ConstView weights, int rows) {
    const std::lock_guard lock(mutex_);
    // Guesses must leave room for what is certain.
    int room = guess_quality_ >= kLeastGuessQuality ? slot_count_ / 2 : 0;
    for (int index = 0; Expert & expert : experts_of(mixture)) {
        if (count_users(weights, rows, index++) == 0) continue;
        // Popular experts are easy to guess, and are here already. Only the others show whether reading ahead pays.
        expert.was_guessed = expert.slot == kNowhere;
        if (room-- <= 0) continue;
        expert.wish = Wish::Expected;
        if (expert.slot == kNowhere) expected_.push_back(&expert);
    }
    if (!expected_.empty()) has_work_.notify_all();
}

std::span<const int> ExpertCache::take(int mixture) {
    std::unique_lock lock(mutex_);
    taken_.clear();
    has_progress_.wait(lock, [&] {
        if (failure_) std::rethrow_exception(failure_);
        bool is_done = true;
        for (int index = 0; Expert & expert : experts_of(mixture)) {
            is_done &= expert.wish != Wish::Chosen;
            if (expert.wish == Wish::Chosen && expert.is_ready()) {
                expert.wish = Wish::Taken;
                expert.is_unused = false;
                taken_.push_back(index);
            }
            ++index;
        }
        return is_done || !taken_.empty();
    });
    return taken_;
}

void ExpertCache::release(int mixture) {
    const std::lock_guard lock(mutex_);
    for (const int index : taken_) experts_of(mixture)[index].wish = Wish::None;
    if (!chosen_.empty() || !expected_.empty()) has_work_.notify_all();
}

ExpertCounts ExpertCache::counts() const {
    const std::lock_guard lock(mutex_);
    return counts_;
}

void ExpertCache::uncache_files() const {
    std::set<const Mapping*> files;
    for (const Expert& expert : experts_) files.insert(expert.stored.front()->file.get());
    files.erase(nullptr);
    for (const Mapping* file : files) file->uncache();
}

void ExpertCache::read_as_asked(std::span<std::byte> buffer) {
    std::unique_lock lock(mutex_);
    while (!is_stopping_) {
        Expert* expert = next_to_read();
        if (expert == nullptr) {
            has_work_.wait(lock);
            continue;
        }
        const int index = kMatrices - expert->unclaimed--;
        std::exception_ptr failure;
        lock.unlock();
        try {
            read_and_pack(*expert->stored[index], expert->packed[index], buffer);
        } catch (const std::exception&) {
            failure = std::current_exception();
        }
        lock.lock();
        if (failure) failure_ = failure;
        if (--expert->unread == 0) has_progress_.notify_all();
    }
}

ExpertCache::Expert* ExpertCache::next_to_read() {
    // One that has a slot is always read to its end, wanted or not.
    const auto is_settled = [](const Expert* expert) {
        return expert->slot == kNowhere ? expert->wish == Wish::None : expert->unclaimed == 0;
    };
    std::erase_if(chosen_, is_settled);
    std::erase_if(expected_, is_settled);
    for (Expert* expert : chosen_) {
        if (expert->slot != kNowhere || give_slot(*expert)) return expert;
    }
    for (Expert* expert : expected_) {
        if (expert->slot != kNowhere || (chosen_.empty() && give_slot(*expert))) return expert;
    }
    return nullptr;
}

bool ExpertCache::give_slot(Expert& expert) {
    if (std::ssize(occupants_) < slot_count_) {
        expert.slot = static_cast<int>(occupants_.size());
        occupants_.push_back(&expert);
    } else if (Expert* evicted = least_useful()) {
        expert.slot = std::exchange(evicted->slot, kNowhere);
        occupants_[expert.slot] = &expert;
        for (int i = 0; i < kMatrices; ++i) expert.packed[i].strips = std::move(evicted->packed[i].strips);
    } else {
        return false;
    }
    std::byte* room = slots_.data() + expert.slot * sizes_.slot_bytes;
    for (PackedMatrix& matrix : expert.packed) room = matrix.place_at(room);
    expert.unread = expert.unclaimed = kMatrices;
    expert.is_unused = true;
    ++counts_.reads;
    return true;
}

/// Steps go round the mixtures, so the oldest expert is the next to be needed, and evicting by age would miss every
/// time. Of those that are used alike, the one whose turn is farthest off goes.
ExpertCache::Expert* ExpertCache::least_useful() {
    const auto mixtures = static_cast<int>(starts_.size()) - 1;
    Expert* least = nullptr;
    double least_worth = 0;
    for (Expert* expert : occupants_) {
        if (expert->wish != Wish::None || !expert->is_ready()) continue;
        const int turns_away = (expert->mixture - current_mixture_ - 1 + mixtures) % mixtures;
        const double worth = expert->uses / (mixtures + turns_away);
        if (least == nullptr || worth < least_worth) std::tie(least, least_worth) = std::pair(expert, worth);
    }
    return least;
}

}  // namespace quern::cpu
