// Reading both formats, whole and damaged.
#include <random>

#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "checkpoint/gguf.h"
#include "checkpoint/weights.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

template <class T>
std::string raw(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}
std::string text(const std::string& value) { return raw<uint64_t>(value.size()) + value; }
std::string number_key(const std::string& key, uint32_t value) { return text(key) + raw(4U) + raw(value); }
std::string text_key(const std::string& key, const std::string& value) { return text(key) + raw(8U) + text(value); }

std::string tensor_entry(const std::string& name, const std::vector<uint64_t>& axes, uint32_t type = 0,
                         uint64_t offset = 0) {
    std::string entry = text(name) + raw<uint32_t>(axes.size());
    for (const uint64_t axis : axes) entry += raw(axis);
    return entry + raw(type) + raw(offset);
}

/// The data is the floats 0, 1, 2 ... 15.
std::string gguf(std::vector<std::string> keys, const std::vector<std::string>& tensors, uint32_t version = 3) {
    keys.push_back(text_key("general.architecture", "toy"));
    std::string file = "GGUF" + raw(version) + raw<uint64_t>(tensors.size()) + raw<uint64_t>(keys.size());
    for (const std::string& key : keys) file += key;
    for (const std::string& tensor : tensors) file += tensor;
    file.resize((file.size() + 31) / 32 * 32);
    for (int i = 0; i < 16; ++i) file += raw(static_cast<float>(i));
    return file;
}

class Files : public testing::Test {
protected:
    Checkpoint open_gguf(const std::string& bytes) const { return Checkpoint::open(folder.write("m.gguf", bytes)); }

    Checkpoint open_folder(const std::string& header, const std::string& config = R"({"model_type": "toy"})") const {
        folder.write("config.json", config);
        std::string data;
        for (int i = 0; i < 6; ++i) data += raw(static_cast<float>(i));
        folder.write("model.safetensors", text(header) + data);
        return Checkpoint::open(folder.path());
    }

    test::ScratchFolder folder;
};

TEST_F(Files, GgufVersions2And3AreRead) {
    for (const uint32_t version : {2, 3}) {
        const Checkpoint checkpoint =
            open_gguf(gguf({number_key("toy.block_count", 7)}, {tensor_entry("a.bias", {3}, 0, 32)}, version));
        EXPECT_EQ(Config(checkpoint).size({"block_count", ""}), 7);
        EXPECT_EQ(Weights(checkpoint).at({"a", ""}).vector("bias", 3), (std::vector<float>{8, 9, 10}));
    }
    EXPECT_ERROR(open_gguf(gguf({}, {}, 1)), "version 1");
    EXPECT_ERROR(open_gguf(gguf({}, {}, 3U << 24)), "big-endian");
    EXPECT_ERROR(open_gguf("<html>"), "not a GGUF file");
}

TEST_F(Files, EveryCutOfAGgufIsRefused) {
    const std::string whole = gguf({number_key("n", 1)}, {tensor_entry("a", {4, 4})});
    EXPECT_EQ(open_gguf(whole).tensors.size(), 1);
    for (size_t size = 0; size < whole.size(); ++size) {
        EXPECT_ERROR(open_gguf(whole.substr(0, size)), size < 4 ? "not a GGUF" : "cut short") << size;
    }
}

TEST_F(Files, GgufSizesThatOverflowAreRefused) {
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {1ULL << 32, 1ULL << 32})})),
                 "size of tensor 'a' is out of range");
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {1ULL << 62})})), "out of range");
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {~0ULL})})), "out of range");
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {4}, 0, ~0ULL - 31)})), "offset of tensor 'a' is out of range");
    EXPECT_ERROR(open_gguf(gguf({text("list") + raw(9U) + raw(8U) + raw(1ULL << 60)}, {})), "cut short");
}

TEST_F(Files, GgufInconsistenciesAreNamed) {
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {31}, 2)})), "do not divide into Q4_0 blocks");
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {1}), tensor_entry("a", {1})})), "repeats the tensor 'a'");
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {1}, 0, 4)})), "not aligned");
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {9}), tensor_entry("b", {1}, 0, 32)})),
                 "'a' does not end where 'b' begins");
    EXPECT_ERROR(open_gguf(gguf({}, {tensor_entry("a", {2}), tensor_entry("b", {1})})), "does not end where");
    EXPECT_ERROR(open_gguf(gguf({number_key("general.alignment", 0)}, {})), "general.alignment is 0");
    EXPECT_ERROR(open_gguf(gguf({number_key("n", 1), number_key("n", 2)}, {})), "'n' appears twice");
}

TEST_F(Files, SplitGgufNeedsEveryPartAndStartsAtTheFirst) {
    const auto part = [](uint32_t index, const std::string& tensor) {
        return gguf({number_key("split.no", index), number_key("split.count", 2), number_key("split.tensors.count", 2)},
                    {tensor_entry(tensor, {2})});
    };
    const auto first = folder.write("m-00001-of-00002.gguf", part(0, "a"));
    EXPECT_ERROR(Checkpoint::open(first), "m-00002-of-00002.gguf is missing");
    const auto second = folder.write("m-00002-of-00002.gguf", part(1, "b"));
    EXPECT_EQ(Checkpoint::open(first).tensors.size(), 2);
    EXPECT_ERROR(Checkpoint::open(second), "name the first");
}

TEST_F(Files, ArchitectureIsFoundInTheStartOfAFile) {
    const std::string whole = gguf({number_key("n", 1)}, {});
    EXPECT_EQ(peek_gguf_architecture(std::as_bytes(std::span(whole)), "x"), "toy");
    EXPECT_EQ(peek_gguf_architecture(std::as_bytes(std::span(whole)).first(50), "x"), std::nullopt);
}

TEST_F(Files, RandomDamageToAHeaderIsReadOrRefused) {
    std::minstd_rand random;
    for (const std::string name : {"model.gguf", "model.safetensors"}) {
        folder.write("config.json", "{}");
        const std::string whole = read_file("tests/data/models/qwen2/" + name);
        int refused = 0;
        for (int trial = 0; trial < 300; ++trial) {
            std::string damaged = whole;
            for (int i = 0; i < 2; ++i) damaged[random() % 2000] = static_cast<char>(random());
            const auto path = folder.write(name, damaged);
            try {
                for (const auto& [key, tensor] :
                     Checkpoint::open(name == "model.gguf" ? path : folder.path()).tensors) {
                    EXPECT_EQ(tensor.bytes.size(), stored_bytes(tensor));
                }
            } catch (const Error&) {
                ++refused;
            }
        }
        EXPECT_GT(refused, 100);
    }
}

TEST_F(Files, WeightsAreCheckedWhereTheyAreBound) {
    const Checkpoint checkpoint = open_gguf(gguf({}, {tensor_entry("a", {4, 2}), tensor_entry("b", {256}, 15, 32)}));
    const Weights weights(checkpoint);
    EXPECT_ERROR(weights.matrix("a", 4, 2), "tensor a should have shape [4, 2] but has [2, 4]");
    EXPECT_ERROR(weights.matrix("c", 2, 4), "lacks the tensor c");
    EXPECT_ERROR(weights.vector("b", 256), "stored as 'Q8_K'");
    weights.matrix("a", 2, 4);
    EXPECT_ERROR(weights.check_all_used(), "tensor 'b' that the toy family does not use");
    weights.ignore("b");
    EXPECT_NO_THROW(weights.check_all_used());
}

TEST_F(Files, AFolderMayStoreAMatrixTransposed) {
    const Checkpoint checkpoint = open_folder(R"({"m.w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}})");
    const Tensor matrix = Weights(checkpoint).at({"", "model|m"}).matrix("w", 3, 2, Weights::InFolder::Transposed);
    std::vector<float> row(2);
    matrix.decode_row(1, row);
    EXPECT_EQ(row, (std::vector<float>{1, 4}));
}

TEST_F(Files, SafetensorsFaultsAreNamed) {
    EXPECT_ERROR(open_folder(R"({"w": {"dtype": "F32", "shape": [7], "data_offsets": [0, 28]}})"), "cut short");
    EXPECT_ERROR(open_folder(R"({"w": {"dtype": "F32", "shape": [5], "data_offsets": [0, 24]}})"), "needs 20 bytes");
    EXPECT_ERROR(open_folder(R"({"w": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]}})"), "lacks a valid");
    EXPECT_ERROR(open_folder(R"({"w": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}})"),
                 "out of range");
    EXPECT_ERROR(open_folder(R"({"w": 3})"), "lacks a valid");
    EXPECT_ERROR(open_folder(R"({"v": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
                                 "w": {"dtype": "F32", "shape": [1], "data_offsets": [8, 12]}})"),
                 "'v' does not end where 'w' begins");
    folder.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    EXPECT_ERROR(Checkpoint::open(folder.path()), "git lfs pull");
}

TEST_F(Files, FoldersWithoutUsableWeightsAreRefused) {
    EXPECT_ERROR(Checkpoint::open(folder.path()), "has no config.json");
    folder.write("config.json", "{}");
    EXPECT_ERROR(Checkpoint::open(folder.path()), "has no model.safetensors");
    folder.write("pytorch_model.bin", "");
    EXPECT_ERROR(Checkpoint::open(folder.path()), "only pickled weights");
    EXPECT_ERROR(open_folder("{}", R"({"quantization_config": {"quant_method": "awq"}})"), "quantized with 'awq'");
    folder.write("config.json", "{}");
    std::filesystem::remove(folder.path() / "model.safetensors");
    folder.write("model.safetensors.index.json", R"({"weight_map": {"w": "../elsewhere.safetensors"}})");
    EXPECT_ERROR(Checkpoint::open(folder.path()), "not a .safetensors file beside it");
}

TEST_F(Files, SettingsAreTypedAndRanged) {
    const Checkpoint checkpoint =
        open_folder("{}", R"({"a": {"b": 4096.0}, "old": 3, "none": null, "word": "x", "zero": 0, "half": 0.5})");
    const Config config(checkpoint);
    EXPECT_EQ(config.size({"", "a.b"}), 4096);
    EXPECT_EQ(config.size({"", "none|old"}), 3);
    EXPECT_TRUE(config.is_null({"", "none"}));
    EXPECT_FALSE(config.is_null({"", "absent"}));
    EXPECT_ERROR(config.size({"", "absent"}), "lacks the key absent");
    EXPECT_ERROR(config.size({"", "word"}, 1), "word should be a 32-bit integer but is 'x'");
    EXPECT_ERROR(config.size({"", "half"}), "half should be a 32-bit integer but is 0.5");
    EXPECT_ERROR(config.size({"", "zero"}), "zero is 0, outside 1 to");
    EXPECT_ERROR(config.product({"", "a.b"}, 1 << 20, 1 << 20), "makes a size of");
}

}  // namespace
}  // namespace quern
