#include "image/tiling.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/error.h"
#include "image/resize.h"

namespace quern {

namespace {

constexpr int kTileCountLimit = 1024;

struct Grid {
    int rows = 0;
    int columns = 0;

    int tiles() const { return rows * columns; }
};

std::vector<Grid> list_grids(int most_tiles) {
    if (most_tiles < 1 || most_tiles > kTileCountLimit) {
        fail("the model allows {} tiles an image, which is not from 1 to {}; check its vision settings", most_tiles,
             kTileCountLimit);
    }
    std::vector<Grid> grids;
    for (int rows = 1; rows <= most_tiles; ++rows) {
        for (int columns = 1; rows * columns <= most_tiles; ++columns) grids.push_back({rows, columns});
    }
    return grids;
}

void check(const Tiling& tiling) {
    if (tiling.tile_size < 1 || int64_t{tiling.tile_size} * tiling.tile_size > kMostPixels / tiling.most_tiles) {
        fail("the model's tile size, {}, is out of range; check its vision settings", tiling.tile_size);
    }
    for (int c = 0; c < 3; ++c) {
        if (std::isfinite(tiling.mean[c]) && std::isnormal(tiling.deviation[c])) continue;
        fail("cannot normalise an image with mean {} and deviation {}; check the model's preprocessor_config.json",
             tiling.mean[c], tiling.deviation[c]);
    }
}

double ratio(int a, int b) { return static_cast<double>(a) / b; }

/// The grid that holds the image most tightly or, if none holds it, shrinks it least. Then the smallest, and the first.
int choose_grid(const std::vector<Grid>& grids, const Image& image, int tile_size) {
    const auto cost = [&](const Grid& grid) {
        const double scale =
            std::min(ratio(grid.rows * tile_size, image.height), ratio(grid.columns * tile_size, image.width));
        return std::tuple(scale < 1, scale < 1 ? -scale : scale, grid.tiles());
    };
    return static_cast<int>(std::ranges::min_element(grids, {}, cost) - grids.begin());
}

/// Keeps the image's shape. It shrinks to fit the grid, and grows only to fit one tile.
Image fit(const Image& image, Grid grid, int tile_size) {
    const int width = std::clamp(image.width, tile_size, grid.columns * tile_size);
    const int height = std::clamp(image.height, tile_size, grid.rows * tile_size);
    const double x_scale = ratio(width, image.width);
    const double y_scale = ratio(height, image.height);
    if (x_scale < y_scale) {
        return resize_bilinear(image, width, std::clamp(static_cast<int>(image.height * x_scale), 1, height));
    }
    return resize_bilinear(image, std::clamp(static_cast<int>(image.width * y_scale), 1, width), height);
}

/// Appends [3, tile_size, tile_size]. What lies beyond the image is black, and is normalised like the rest.
void append_tile(const Image& image, int top, int left, const Tiling& tiling, std::vector<float>& values) {
    for (int c = 0; c < 3; ++c) {
        for (int y = top; y < top + tiling.tile_size; ++y) {
            for (int x = left; x < left + tiling.tile_size; ++x) {
                const bool is_inside = y < image.height && x < image.width;
                const float level = is_inside ? image.rgb[size_t{3} * (y * image.width + x) + c] : 0;
                values.push_back((level / 255 - tiling.mean[c]) / tiling.deviation[c]);
            }
        }
    }
}

}  // namespace

int count_grids(int most_tiles) { return static_cast<int>(list_grids(most_tiles).size()); }

TiledImage cut_tiles(const Image& image, const Tiling& tiling) {
    const std::vector<Grid> grids = list_grids(tiling.most_tiles);
    check(tiling);
    const int size = tiling.tile_size;
    const int chosen = choose_grid(grids, image, size);
    const Grid grid = grids[chosen];
    const Image fitted = fit(image, grid, size);

    TiledImage tiled{.grid = chosen, .tiles = grid.tiles(), .values = {}};
    tiled.values.reserve(size_t{3} * tiled.tiles * size * size);
    for (int tile = 0; tile < tiled.tiles; ++tile) {
        append_tile(fitted, tile / grid.columns * size, tile % grid.columns * size, tiling, tiled.values);
    }
    return tiled;
}

}  // namespace quern
