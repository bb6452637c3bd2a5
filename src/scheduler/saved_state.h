#pragma once

#include <optional>
#include <vector>

#include "engine/engine.h"
#include "scheduler/piece_folder.h"

namespace quern {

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
    using MakeRoom = std::function<bool(size_t bytes)>;
    /// Carries a sequence that holds the start of `prefix` as much further as the folder allows.
    void restore(Sequence& sequence, const Prefix& prefix, const MakeRoom& make_room);

private:
    class Keys;
    struct Plan;

    size_t page_bytes(int group) const;
    void save_page(const PieceKey& key, PageRef page);
    bool load_page(const PieceKey& key, PageRef page);
    bool has_image(const ImageKey& image) const;
    std::shared_ptr<const ImageState> load_image(const ImageKey& image);
    Plan plan(const Keys& keys, int from) const;
    bool load(Sequence& sequence, const Prefix& prefix, const Keys& keys, const Plan& plan);

    PieceFolder& folder_;
    Engine& engine_;
    const StateLayout& layout_;
    Digest identity_;
    std::vector<std::byte> buffer_;
};

}  // namespace quern
