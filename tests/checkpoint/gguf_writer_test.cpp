#include "checkpoint/gguf_writer.h"

#include "checkpoint/gguf.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

using Declarations = std::vector<GgufWriter::Declaration>;

/// The values' bytes, one after another. Text has its length in front, as in GGUF.
std::string bytes_of(const auto&... values) {
    std::string bytes;
    const auto append = [&]<class T>(const T& value) {
        if constexpr (std::is_array_v<T>) {
            const uint64_t length = sizeof value - 1;
            bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(value);
        } else {
            bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
        }
    };
    (append(values), ...);
    return bytes;
}

class WriteGguf : public testing::Test {
protected:
    /// In pieces that fit no block or row.
    GgufFile rewrite(const GgufFile& source) const {
        Declarations declarations;
        for (const auto& [name, tensor] : source.tensors) declarations.push_back({name, tensor.type, tensor.shape});
        GgufWriter writer(path, source.metadata, declarations);
        for (const auto& [name, tensor] : source.tensors) {
            for (size_t at = 0; at < tensor.bytes.size(); at += 1001) {
                writer.write(tensor.bytes.subspan(at, std::min<size_t>(1001, tensor.bytes.size() - at)));
            }
        }
        writer.publish();
        return read_gguf(path);
    }

    void declare(const Declarations& declarations) const { const GgufWriter writer(path, Metadata(), declarations); }

    test::ScratchFolder folder;
    std::filesystem::path path = folder.path() / "out.gguf";
};

TEST_F(WriteGguf, AFileWithEveryKindOfValueComesBackByteForByte) {
    std::string file = "GGUF" + bytes_of(3, uint64_t{2}, uint64_t{18}, "general.architecture", 8, "toy");
    file += bytes_of("a", 0, uint8_t{255}, "b", 1, int8_t{-1}, "c", 2, uint16_t{65535}, "d", 3, int16_t{-2});
    file += bytes_of("e", 4, ~0U, "f", 5, 7, "g", 6, 0.1F, "general.alignment", 4, 64, "h", 7, true);
    file += bytes_of("i", 10, ~uint64_t{0}, "j", 11, int64_t{3}, "k", 12, 0.1);
    file += bytes_of("l", 9, 7, uint64_t{2}, false, true, "m", 9, 0, uint64_t{1}, uint8_t{1});
    file += bytes_of("n", 9, 12, uint64_t{1}, 0.1, "o", 9, 8, uint64_t{2}, "", "x", "p", 9, 3, uint64_t{0});
    file += bytes_of("v", 2, uint64_t{3}, uint64_t{1}, 0, uint64_t{0}, "w", 1, uint64_t{1}, 1, uint64_t{64});
    for (const std::string& data : {bytes_of(1.0F, 2.0F, 3.0F), bytes_of(uint16_t{0x3C00}), std::string()}) {
        file.resize((file.size() + 63) / 64 * 64);
        file += data;
    }
    rewrite(read_gguf(folder.write("in.gguf", file)));
    EXPECT_EQ(read_file(path), file);
}

TEST_F(WriteGguf, TheGgufPackagesFilesAreRebuiltFromBareValues) {
    for (const char* name : {"blocks/samples.gguf", "models/llama_yarn/model.gguf", "models/gpt2/model.gguf"}) {
        const GgufFile original = read_gguf(std::filesystem::path("tests/data") / name);
        GgufFile bare = original;
        for (const auto& [key, value] : original.metadata.entries()) bare.metadata.set(key, value);

        const GgufFile copy = rewrite(bare);
        EXPECT_EQ(copy.metadata.entries(), original.metadata.entries());
        for (const auto& [key, value] : original.metadata.entries()) {
            EXPECT_EQ(copy.metadata.stored_kind(key), original.metadata.stored_kind(key)) << key;
        }
        for (const auto& [key, tensor] : original.tensors) {
            const Tensor& found = copy.tensors.at(key);
            EXPECT_TRUE(found.type == tensor.type && found.shape == tensor.shape) << key;
            EXPECT_TRUE(std::ranges::equal(found.bytes, tensor.bytes)) << key;
        }
    }
}

TEST_F(WriteGguf, NewKeysTakeLlamaCppsTypesOrWiderOnes) {
    using Integers = std::vector<int64_t>;
    const std::vector<std::tuple<std::string, Metadata::Value, GgufKind>> cases{
        {"general.sampling.top_k", int64_t{40}, GgufKind::I32},
        {"tokenizer.ggml.token_type", Integers{1, 0}, GgufKind::I32},
        {"tokenizer.ggml.scores", std::vector<double>{-1}, GgufKind::F32},
        {"tokenizer.ggml.precompiled_charsmap", Integers{200}, GgufKind::U8},
        {"gemma3n.attention.sliding_window_pattern", Integers{1, 0}, GgufKind::Bool},
        {"negative", int64_t{-1}, GgufKind::I32},
        {"large", int64_t{1} << 40, GgufKind::U64},
        {"large_list", Integers{int64_t{1} << 40}, GgufKind::I64}};
    GgufFile file;
    for (const auto& [key, value, kind] : cases) file.metadata.set(key, value);
    const Metadata written = rewrite(file).metadata;
    EXPECT_EQ(written.entries(), file.metadata.entries());
    for (const auto& [key, value, kind] : cases) EXPECT_EQ(written.stored_kind(key), kind) << key;
}

TEST_F(WriteGguf, NullsAndSplitKeysAreLeftOut) {
    GgufFile file;
    file.metadata.set("none", {});
    file.metadata.set("split.count", int64_t{3});
    EXPECT_TRUE(rewrite(file).metadata.entries().empty());
}

TEST_F(WriteGguf, TensorsThatAFileCannotHoldAreNamed) {
    EXPECT_ERROR(declare({{"a", TensorType::Q4_K, {2, 128}}}), "'a' has rows of 128, which do not divide into Q4_K");
    EXPECT_ERROR(declare({{"a", TensorType::F32, {1, 1, 1, 1, 1}}}), "'a' has 5 axes");
    EXPECT_ERROR(declare({{"a", static_cast<TensorType>(999), {1}}}), "'a' is type 999");
    EXPECT_ERROR(declare({{std::string(64, 'a'), TensorType::F32, {1}}}), "more than 63 bytes");
    EXPECT_ERROR(declare({{"a", TensorType::F32, {1}}, {"a", TensorType::F32, {1}}}), "two tensors are named 'a'");
    EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(WriteGguf, AnAbandonedFileLeavesTheOldOne) {
    folder.write("out.gguf", "old");
    declare({{"a", TensorType::F32, {4}}});
    EXPECT_EQ(read_file(path), "old");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace quern
