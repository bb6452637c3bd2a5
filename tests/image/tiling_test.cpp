#include "image/tiling.h"

#include "image/fixtures.h"
#include "image/resize.h"
#include "support/errors.h"

namespace quern::test {
namespace {

Tiling published(int tile_size, int most_tiles) {
    return {tile_size, most_tiles, {0.48145466F, 0.4578275F, 0.40821073F}, {0.26862954F, 0.26130258F, 0.27577711F}};
}

TEST(Resize, MatchesPillowBitForBit) {
    for (const Json& expected : image_cases("resize")) {
        const Image image = resize_bilinear(noise(expected["from"]), expected["to"][0], expected["to"][1]);
        EXPECT_EQ(Json({image.width, image.height}), expected["to"]);
        EXPECT_EQ(digest(image.rgb), expected["digest"].get<uint32_t>()) << expected;
    }
}

TEST(Tiling, MatchesTransformersBitForBit) {
    for (const Json& expected : image_cases("tiling")) {
        SCOPED_TRACE(expected.dump());
        const TiledImage tiled =
            cut_tiles(noise(expected["size"]), published(expected["tile_size"], expected["most_tiles"]));
        EXPECT_EQ(tiled.grid, expected["grid"].get<int>());
        EXPECT_EQ(tiled.tiles, expected["tiles"].get<int>());
        EXPECT_EQ(digest(tiled.values), expected["digest"].get<uint32_t>());
    }
}

TEST(Tiling, CountsGrids) {
    EXPECT_EQ(count_grids(1), 1);
    EXPECT_EQ(count_grids(4), 8);
    EXPECT_EQ(count_grids(6), 14);
}

TEST(Tiling, RefusesSettingsOutOfRange) {
    const Image image = noise({3, 2});
    EXPECT_ERROR(count_grids(2'000'000'000), "2000000000 tiles");
    EXPECT_ERROR(cut_tiles(image, published(14, 0)), "0 tiles");
    EXPECT_ERROR(cut_tiles(image, published(0, 4)), "tile size, 0,");
    EXPECT_ERROR(cut_tiles(image, published(2'000'000'000, 4)), "tile size, 2000000000,");
    EXPECT_ERROR(cut_tiles(image, {.tile_size = 14, .most_tiles = 4}), "deviation 0");
}

}  // namespace
}  // namespace quern::test
