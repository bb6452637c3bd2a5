// Llama 3.2 Vision's preprocessing: an image is fitted into a grid of square tiles.
#pragma once

#include <array>
#include <vector>

#include "image/image.h"

namespace quern {

struct Tiling {
    int tile_size = 0;  // pixels a side
    int most_tiles = 0;
    std::array<float, 3> mean{};  // of red, green and blue, on a scale of 0 to 1
    std::array<float, 3> deviation{};
};

struct TiledImage {
    int grid = 0;               // from 0, among the grids in order of rows and then columns: 1x1, 1x2, ... 2x1, ...
    int tiles = 0;              // the grid's rows times its columns; empty tiles are not added
    std::vector<float> values;  // [tiles, 3, tile_size, tile_size], normalised; the tiles go row by row
};

/// How many grids have at most this many tiles.
int count_grids(int most_tiles);

TiledImage cut_tiles(const Image& image, const Tiling& tiling);

}  // namespace quern
