// How Llama 3.2 Vision makes an image into the rows of its tower.
#pragma once

#include "base/rounding.h"
#include "checkpoint/config.h"
#include "models/senses.h"

namespace quern::models {

constexpr Name kVisionSection{"vision", "vision_config"};

/// The rows of the tower's tables that a patch takes.
enum class PatchLabel { Class, Place, PlaceInGrid, TileIfPatch, Tile, UnlessPadding, Count };

struct TileGeometry {
    static constexpr int kChannels = 3;

    /// `config` is the vision section.
    explicit TileGeometry(const Config& config);

    int padded_places() const { return round_up(places, 8); }
    int pixels() const { return kChannels * patch_size * patch_size; }
    /// The ways to lay out tiles, and before them an entry for no image.
    int grids() const;

    int tile_size;
    int patch_size;
    int tiles;
    int side;    ///< Patches along a tile.
    int places;  ///< The class row and the patches.
};

Vision mllama_vision(const Config& config, Token token);

}  // namespace quern::models
