// An image is cut into tiles, and empty tiles make up a fixed number of them. A tile's rows are a class row, its
// patches, and padding up to a multiple of 8. All tiles pass through the tower as one sequence.
//
// Real patches attend to the padding and the empty tiles, so those cannot be left out. Attention does not care about
// the order of rows, though, so they come last here, which makes the tower's mask two plain ranges.
#include "models/mllama_patches.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "image/tiling.h"

namespace quern::models {

namespace {

constexpr int kChannels = TileGeometry::kChannels;
constexpr Name kPatchSize = "patch_size";

Patches to_patches(const TileGeometry& g, const TiledImage& image) {
    Patches patches{g.tiles * g.padded_places(),
                    image.tiles * g.places,
                    {},
                    std::vector<std::vector<int>>(static_cast<size_t>(PatchLabel::Count))};
    const auto labels = [&](PatchLabel label) -> std::vector<int>& { return patches.labels[static_cast<int>(label)]; };
    patches.values.resize(static_cast<size_t>(patches.rows) * g.pixels());
    const auto add = [&](int tile, int place) {
        const bool is_padding = place >= g.places;
        const int tile_in_grid = (image.grid + 1) * g.tiles + tile;
        float* pixels = &patches.values[labels(PatchLabel::Tile).size() * g.pixels()];
        labels(PatchLabel::Class).push_back(place == 0 ? 0 : -1);
        labels(PatchLabel::Place).push_back(is_padding ? -1 : place);
        labels(PatchLabel::PlaceInGrid).push_back(is_padding ? -1 : tile_in_grid * g.places + place);
        labels(PatchLabel::TileIfPatch).push_back(place == 0 ? -1 : tile_in_grid);
        labels(PatchLabel::Tile).push_back(tile_in_grid);
        labels(PatchLabel::UnlessPadding).push_back(is_padding ? -1 : 0);
        if (is_padding || place == 0 || tile >= image.tiles) return;

        const int top = (place - 1) / g.side * g.patch_size;
        const int left = (place - 1) % g.side * g.patch_size;
        for (int line = 0; line < kChannels * g.patch_size; ++line) {
            const size_t plane = tile * kChannels + line / g.patch_size;
            const size_t start = (plane * g.tile_size + top + line % g.patch_size) * g.tile_size + left;
            pixels = std::copy_n(&image.values[start], g.patch_size, pixels);
        }
    };
    for (int row = 0; row < g.tiles * g.places; ++row) add(row / g.places, row % g.places);
    for (int tile = 0; tile < g.tiles; ++tile) {
        for (int place = g.places; place < g.padded_places(); ++place) add(tile, place);
    }
    return patches;
}

Tiling read_tiling(const Metadata& preprocessor, const TileGeometry& g) {
    const auto require = [&]<class T>(const char* key, T expected) {
        if (preprocessor.find<T>(key).value_or(expected) == expected) return;
        fail("{}: {} should be {} for this model; correct the file or fetch it again", preprocessor.origin(), key,
             expected);
    };
    for (const char* step : {"do_resize", "do_pad", "do_rescale", "do_normalize"}) require(step, true);
    require("size.height", g.tile_size);
    require("size.width", g.tile_size);
    require("max_image_tiles", g.tiles);
    require("resample", 2);  // bilinear
    require("rescale_factor", 1.0F / 255);

    const auto channels = [&](const char* key, const std::vector<double>& published) {
        const std::vector<double> values = preprocessor.find<std::vector<double>>(key).value_or(published);
        if (values.size() != kChannels)
            fail("{}: {} should have three numbers; correct the file", preprocessor.origin(), key);
        return std::array{static_cast<float>(values[0]), static_cast<float>(values[1]), static_cast<float>(values[2])};
    };
    return {g.tile_size, g.tiles, channels("image_mean", {0.48145466, 0.4578275, 0.40821073}),
            channels("image_std", {0.26862954, 0.26130258, 0.27577711})};
}

}  // namespace

TileGeometry::TileGeometry(const Config& config)
    : tile_size(config.size("image_size", 448, 4096)),
      patch_size(config.size(kPatchSize, 14, tile_size)),
      tiles(config.size("max_num_tiles", 4, 16)),
      side(tile_size / patch_size),
      places(config.product(kPatchSize, side, side) + 1) {
    config.require("num_channels", kChannels);
    config.product(kPatchSize, padded_places(), tiles * grids());
}

int TileGeometry::grids() const { return count_grids(tiles) + 1; }

Vision mllama_vision(const Config& config, Token token) {
    const TileGeometry geometry(config.section(kVisionSection));
    const Tiling tiling = read_tiling(config.read_image_settings(), geometry);
    return {token, geometry.tiles * geometry.padded_places(),
            [=](const Image& image) { return to_patches(geometry, cut_tiles(image, tiling)); }};
}

}  // namespace quern::models
