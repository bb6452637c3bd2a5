#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/digest.h"

namespace quern {

/// Names a piece of saved state by what it was computed from.
struct PieceKey {
    auto operator<=>(const PieceKey&) const = default;  // NOLINT(modernize-use-nullptr)

    Digest stem;                ///< The model, the kind of state, and all that comes before the run.
    std::vector<uint64_t> run;  ///< What its own page's positions hold: at most kPagePositions of them.
};

/// A folder of checksummed pieces, one to a file, of which the least recently used go when it is full. Any file can be
/// lost at any time, so trouble with the disk is reported and is never an error. docs/server.md gives the format.
class PieceFolder {
public:
    using Warn = std::function<void(const std::string& message)>;

    /// Makes the folder if need be, and refuses one that cannot be written.
    PieceFolder(const std::filesystem::path& path, uint64_t most_bytes, Warn warn);

    uint64_t bytes() const { return bytes_; }
    int64_t damaged_count() const { return damaged_; }

    struct Match {
        int length = 0;                   ///< Of the start that the two runs share.
        const PieceKey* piece = nullptr;  ///< Lasts until that piece is removed.
    };
    /// Of the pieces with this stem, one whose run shares most with this one.
    Match closest(const PieceKey& key) const;
    bool contains(const PieceKey& key) const { return index_.contains(key); }

    /// A piece that is missing, damaged or of another size is removed and gives false.
    bool read(const PieceKey& key, std::span<std::byte> payload);
    void write(const PieceKey& key, std::span<const std::byte> payload);
    /// Counts as a use. False if there is no such piece, or its file has gone.
    bool touch(const PieceKey& key);
    void remove(const PieceKey& key);
    /// Brings the folder back within its size.
    void trim();

private:
    struct File {
        uint64_t bytes;
        std::filesystem::file_time_type used;
    };

    void make_folder() const;
    std::filesystem::path path_of(const PieceKey& key) const;
    void index_file(const std::filesystem::path& path);
    void note_damage(const std::filesystem::path& path);

    std::filesystem::path folder_;
    uint64_t most_bytes_;
    Warn warn_;
    std::map<PieceKey, File> index_;
    uint64_t bytes_ = 0;
    int64_t damaged_ = 0;
    bool is_failing_ = false;  // to write, which is said once
};

}  // namespace quern
