#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "scheduler/piece_folder.h"

namespace quern {

/// A sequence whose state is on its way in from disk.
struct Restoration {
    Sequence sequence;
    std::vector<std::pair<PieceKey, PageRef>> unread{};
    std::vector<std::shared_ptr<const ImageState>> new_images{};
};

/// Moves one engine's sequences to and from a folder. Each page and slot is a piece, named by the tokens that led to
/// it. So sequences share files as they share memory, a turn writes only what is new, and a lost file only shortens
/// what can be restored.
class SavedState {
public:
    /// `identity` stands for all that the state depends on besides a Prefix.
    SavedState(PieceFolder& folder, Engine& engine, Digest identity)
        : folder_(folder), engine_(engine), layout_(engine.capacity().state), identity_(identity) {}

    void save(const Sequence& sequence);

    /// Asks for this many bytes of state. False refuses.
    using MakeRoom = std::function<bool(const StateAmount& amount)>;
    /// Plans to carry a sequence that holds the start of `prefix` as much further as the folder allows. Empty if that
    /// is no further.
    std::optional<Restoration> begin_restoring(const Sequence& sequence, const Prefix& prefix,
                                               const MakeRoom& make_room);
    /// Reads a piece, and more until the deadline. False if one was bad: it is then gone, so a new plan will differ.
    bool advance(Restoration& restoration, std::chrono::steady_clock::time_point deadline);

private:
    class Keys;
    struct Plan;

    void save_page(const PieceKey& key, PageRef page);
    bool has_image(const ImageKey& image) const;
    /// False if it is neither in memory nor on disk.
    bool add_image(Restoration& restoration, int position, const ImageKey& image);
    Plan plan(const Keys& keys, int from) const;

    PieceFolder& folder_;
    Engine& engine_;
    const StateLayout& layout_;
    Digest identity_;
    std::vector<std::byte> buffer_;
};

}  // namespace quern
