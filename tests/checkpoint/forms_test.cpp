// The stored forms that loading rearranges, against the references in conformance/make_form_fixtures.py.
#include <nlohmann/json.hpp>
#include <random>

#include "base/files.h"
#include "base/json.h"
#include "base/rounding.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf.h"
#include "checkpoint/made_rows.h"
#include "support/digest.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

constexpr std::string_view kData = "tests/data/forms";

std::filesystem::path data(std::string_view name) { return std::filesystem::path(kData) / name; }

template <class T>
std::string raw(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string random_bytes(size_t count) {
    std::mt19937 random(0);
    std::string bytes;
    while (bytes.size() < count) bytes += raw<uint32_t>(random());
    return bytes.substr(0, count);
}

/// Reads the rows three at a time, which starts and ends within groups.
void expect_values(const Tensor& tensor, const Json& expected) {
    ASSERT_EQ(tensor.shape, expected.at("shape").get<Shape>());
    std::vector<float> values;
    for (int64_t first = 0; first < tensor.rows(); first += 3) {
        for (const float value : some_rows(tensor, first, std::min<int64_t>(3, tensor.rows() - first)).decode_all())
            values.push_back(std::isfinite(value) ? value + 0.0F : NAN);
    }
    EXPECT_EQ(test::digest_of(values), expected.at("digest").get<std::string>());
}

class GgufForms : public testing::Test {
protected:
    struct Stored {
        std::string name;
        std::string type;
        Shape shape;
        std::string bytes;
    };

    TensorMap read(const std::vector<Stored>& tensors) const {
        std::string header = "GGUF" + raw(3U) + raw<uint64_t>(tensors.size()) + raw<uint64_t>(0);
        std::string body;
        for (const auto& [name, type, shape, bytes] : tensors) {
            body.resize(round_up(body.size(), 32));
            header += raw<uint64_t>(name.size()) + name + raw<uint32_t>(shape.size());
            for (size_t axis = shape.size(); axis > 0; --axis) header += raw(shape[axis - 1]);
            header += raw(parse_type_name(type).value()) + raw<uint64_t>(body.size());
            body += bytes;
        }
        header.resize(round_up(header.size(), 32));
        return read_gguf(folder.write("m.gguf", header + body)).tensors;
    }

    test::ScratchFolder folder;
};

TEST_F(GgufForms, HaveTheValuesOfTheirReference) {
    const Json types = read_json_object(data("gguf.json"));
    ASSERT_EQ(types.size(), 34);
    for (const auto& [name, expected] : types.items()) {
        SCOPED_TRACE(name);
        std::string bytes = random_bytes(expected.value("bytes", 0));
        const std::string hex = expected.value("hex", "");
        for (size_t at = 0; at < hex.size(); at += 2) bytes += raw<uint8_t>(std::stoi(hex.substr(at, 2), nullptr, 16));
        EXPECT_EQ(type_name(expected.at("id").get<TensorType>()), name);

        const auto shape = expected.at("shape").get<Shape>();
        Stored stored{"w", name, shape, bytes};
        const Tensor tensor = read({stored, {"next", "F32", {}, raw(1.0F)}}).at("w");
        EXPECT_EQ(tensor.type_name, name);
        expect_values(tensor, expected);
        stored.bytes.pop_back();
        EXPECT_ERROR(read({stored}), "cut short");
    }
}

TEST_F(GgufForms, RefuseShapesThatTheyCannotHold) {
    const std::string bytes(4000, 'x');
    EXPECT_ERROR(read({{"w", "Q4_0_R8", {12, 32}, bytes}}),
                 "has 12 rows, which do not divide into Q4_0_R8 groups of 8");
    EXPECT_ERROR(read({{"w", "Q4_K_R4", {2, 6, 256}, bytes}}), "has 6 rows");
    EXPECT_ERROR(read({{"w", "Q4_K_R4", {1024}, bytes}}), "has 1 rows");
    EXPECT_ERROR(read({{"w", "Q8_K_R8", {8, 32}, bytes}}),
                 "rows of 32, which do not divide into Q8_K_R8 blocks of 256");
    EXPECT_ERROR(read({{"w", "BF16_R16", {16, 3}, bytes}}), "rows of 3");
    EXPECT_ERROR(read({{"w", "I2_S", {2, 64}, bytes}}), "rows of 64");
    EXPECT_ERROR(read({{"w", "Q8_KV_R8", {int64_t{1} << 62, 0}, bytes}}), "out of range");
    EXPECT_ERROR(read({{"w", "Q4_0_R8", {8, 32}, bytes}, {"next", "F32", {}, raw(1.0F)}}), "does not end where");
}

TEST_F(GgufForms, ScaleEachNvfp4Matrix) {
    const Stored weights{"e.weight", "NVFP4", {2, 3, 64}, random_bytes(size_t{6} * 36)};
    const Stored input_scales{"e.input_scale", "F32", {2}, raw(3.0F) + raw(5.0F)};
    const TensorMap plain = read({weights, input_scales});
    EXPECT_EQ(plain.size(), 1);
    std::vector<float> expected = plain.at("e.weight").decode_all();
    for (size_t i = 0; i < expected.size(); ++i) expected[i] *= i < expected.size() / 2 ? 0.75F : 20;

    const TensorMap scaled = read({weights, input_scales, {"e.scale", "F32", {2}, raw(0.75F) + raw(20.0F)}});
    EXPECT_EQ(scaled.size(), 1);
    EXPECT_EQ(scaled.at("e.weight").type_name, "NVFP4");
    EXPECT_EQ(scaled.at("e.weight").decode_all(), expected);
    EXPECT_ERROR(read({weights, {"e.scale", "F32", {1}, raw(1.0F)}}), "should be 2 of F32");
    EXPECT_ERROR(read({weights, {"e.scale", "F16", {2}, raw(1.0F)}}), "but is 2 of F16");
}

TEST(FolderForms, HaveTheValuesOfTheirReference) {
    for (const char* method : {"fp8", "mxfp4", "compressed-tensors"}) {
        const TensorMap tensors = Checkpoint::open(data(method)).tensors;
        const Json all_expected = read_json_object(data(method) / "expected.json");
        EXPECT_EQ(tensors.size(), all_expected.size());
        for (const auto& [name, expected] : all_expected.items()) {
            SCOPED_TRACE(name);
            expect_values(tensors.at(name), expected);
        }
    }
}

TEST(FolderForms, StayNarrowWhereTheyCan) {
    const TensorMap tensors = Checkpoint::open(data("fp8")).tensors;
    EXPECT_EQ(tensors.at("part_rows.weight").type, TensorType::F8_E4M3_128);
    EXPECT_EQ(tensors.at("part_columns.weight").type, TensorType::F8_E4M3_32);
    EXPECT_EQ(tensors.at("odd_columns.weight").type, TensorType::F32);
    EXPECT_EQ(Checkpoint::open(data("mxfp4")).tensors.at("experts").type, TensorType::MXFP4);
}

/// Opens a copy of a fixture, in one of whose files some text is replaced.
void open_edited(const char* method, const std::string& file, const std::string& from, const std::string& to) {
    const test::ScratchFolder folder;
    std::filesystem::copy(data(method), folder.path());
    std::string text = read_file(folder.path() / file);
    folder.write(file, text.replace(text.find(from), from.size(), to));
    Checkpoint::open(folder.path());
}

TEST(FolderForms, RefuseOtherVariantsByName) {
    const auto compressed = [](const std::string& from, const std::string& to) {
        open_edited("compressed-tensors", "config.json", from, to);
    };
    EXPECT_ERROR(open_edited("fp8", "config.json", "e4m3", "e5m2"), "'fmt' = 'e5m2' are not supported");
    EXPECT_ERROR(open_edited("fp8", "config.json", "[2, 128]", "[0, 128]"), "'weight_block_size' = [0, 128]");
    EXPECT_ERROR(compressed("mixed-precision", "pack-quantized"), "'format' = 'pack-quantized'");
    EXPECT_ERROR(compressed("float", "int"), "weights.type' = 'int'");
    EXPECT_ERROR(compressed("true", "false"), "weights.symmetric' = false");
    EXPECT_ERROR(compressed("32", "16"), "weights.group_size' = 16");
    EXPECT_ERROR(compressed("\"format\"", R"("transform_config": {"u": {"type": "hadamard"}}, "format")"),
                 "a transform_config");
}

TEST(FolderForms, RefuseScalesThatDoNotFit) {
    const std::string weights = "model.safetensors";
    EXPECT_ERROR(open_edited("fp8", "config.json", "[2, 128]", "[2, 64]"), "cannot be the scales of");
    EXPECT_ERROR(open_edited("fp8", weights, "experts_scale_inv", "experts_scale_xyz"), "lacks the scales of");
    EXPECT_ERROR(open_edited("fp8", weights, "[2,3,128]", "[2,4,128]"), "needs 1024 bytes");
    EXPECT_ERROR(open_edited("fp8", weights, "\"U8\"", "\"I8\""), "'I8' [2, 1], cannot be the scales");
    EXPECT_ERROR(open_edited("mxfp4", weights, "[2,3,4]", "[3,2,4]"), "cannot be the scales of 'experts_blocks'");
    EXPECT_ERROR(open_edited("mxfp4", weights, "_scales", "_scalex"), "lacks the scales of tensor 'experts_blocks'");
}

TEST(FolderForms, AreReadOrRefusedAfterRandomDamage) {
    std::minstd_rand random;
    for (const char* method : {"fp8", "mxfp4", "compressed-tensors"}) {
        const test::ScratchFolder folder;
        std::filesystem::copy(data(method), folder.path());
        const std::string whole = read_file(folder.path() / "model.safetensors");
        int refused = 0;
        for (int trial = 0; trial < 200; ++trial) {
            std::string damaged = whole;
            const size_t at = whole.find_first_of("0123456789", random() % whole.find("}}"));
            damaged.at(std::min(at, whole.size() - 1)) = static_cast<char>('0' + random() % 10);
            folder.write("model.safetensors", damaged);
            try {
                for (const auto& [name, tensor] : Checkpoint::open(folder.path()).tensors) {
                    if (tensor.is_runnable()) tensor.decode_all();
                }
            } catch (const Error&) {
                ++refused;
            }
        }
        EXPECT_GT(refused, 100) << method;
    }
}

}  // namespace
}  // namespace quern
