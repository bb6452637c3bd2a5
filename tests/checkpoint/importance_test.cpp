#include "checkpoint/importance.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// A matrix, and a stack of three experts of which one was never used.
Importance example() {
    return {{{"plain", {{1024, 2048}, {1024}}}, {"stack", {{8, 12, 0, 0, 10, 30}, {4, 0, 10}}}}, {"book"}, 2, 512};
}

template <class T>
std::string raw(std::initializer_list<T> values) {
    return {reinterpret_cast<const char*>(values.begin()), sizeof(T) * values.size()};
}

class ImportanceFile : public testing::Test {
protected:
    Importance read_bytes(const std::string& bytes) const { return Importance::read(folder.write("other", bytes)); }

    test::ScratchFolder folder;
    std::filesystem::path path = folder.path() / "matrix";
};

TEST(Importance, GivesEachExpertsMeans) {
    const Importance importance = example();
    EXPECT_THAT(importance.column_weights("plain", 2), ElementsAre(1, 2));
    EXPECT_THAT(importance.column_weights("stack", 2, 0, 3), ElementsAre(2, 3));
    EXPECT_THAT(importance.column_weights("stack", 2, 1, 3), ElementsAre(1, 1));
    EXPECT_THAT(importance.column_weights("absent", 2), ElementsAre());
    EXPECT_THAT([&] { importance.column_weights("plain", 3); }, ThrowsMessage<Error>(HasSubstr("2 values for")));
}

TEST(Importance, MergesOnlyEntriesOfOneShape) {
    Importance merged{{{"stack", {{1, 1, 1, 1, 1, 1}, {5}}}}, {"dat"}, 1, 512};
    merged.merge(example());
    EXPECT_THAT(merged.entries.at("stack").sums, ElementsAre(9, 13, 1, 1, 11, 31));
    EXPECT_THAT(merged.entries.at("stack").counts, ElementsAre(9, 5, 15));
    EXPECT_THAT(merged.entries.at("plain").counts, ElementsAre(1024));
    EXPECT_THAT(merged.datasets, ElementsAre("dat", "book"));
    EXPECT_EQ(merged.chunk_count, 3);
    const Importance other{{{"plain", {{1, 2, 3}, {1}}}}, {}};
    EXPECT_THAT([&] { merged.merge(other); }, ThrowsMessage<Error>(HasSubstr("shape of")));
}

TEST_F(ImportanceFile, GgufKeepsEverything) {
    example().write(path, Importance::Format::Gguf);
    const GgufFile file = read_gguf(path);
    EXPECT_THAT(file.tensors.at("stack.in_sum2").shape, ElementsAre(3, 2));
    EXPECT_EQ(file.metadata.stored_kind("imatrix.chunk_count"), GgufKind::U32);
    const Importance found = Importance::read(path);
    for (const auto& [name, entry] : example().entries) {
        EXPECT_EQ(found.entries.at(name).sums, entry.sums);
        EXPECT_EQ(found.entries.at(name).counts, entry.counts);
    }
    EXPECT_THAT(found.datasets, ElementsAre("book"));
    EXPECT_EQ(found.chunk_count, 2);
    EXPECT_EQ(found.chunk_size, 512);
}

TEST_F(ImportanceFile, DatKeepsTheMeans) {
    const std::string entries = raw({2, 5}) + "plain" + raw({2, 2}) + raw<float>({2, 4}) + raw({5}) + "stack" +
                                raw({1, 6}) + raw<float>({2, 3, 1, 1, 1, 3});
    example().write(path, Importance::Format::Dat);
    EXPECT_EQ(read_file(path), entries + raw({2, 4}) + "book");
    EXPECT_THAT(Importance::read(path).datasets, ElementsAre("book"));
    EXPECT_THAT(read_bytes(entries).column_weights("plain", 2), ElementsAre(1, 2));
    EXPECT_THAT(read_bytes(entries).column_weights("stack", 2, 2, 3), ElementsAre(1, 3));
}

TEST_F(ImportanceFile, RefusesDamage) {
    const auto refused = [](const std::string& cause) { return ThrowsMessage<Error>(HasSubstr(cause)); };
    const std::string start = raw({1, 1}) + "a" + raw({1, 1});
    EXPECT_THAT([&] { read_bytes(start); }, refused("cut short"));
    EXPECT_THAT([&] { read_bytes("some text, by mistake"); }, refused("another kind of file"));
    EXPECT_THAT([&] { read_bytes(raw({0})); }, refused("no entries"));
    EXPECT_THAT([&] { read_bytes(raw({1, -1})); }, refused("negative"));
    EXPECT_THAT([&] { read_bytes(start + raw({-1.0F})); }, refused("negative"));
    EXPECT_THAT([&] { read_bytes(start + raw({__builtin_nanf("")})); }, refused("too large"));
    EXPECT_THAT([&] { read_bytes(start + raw({1.0F}) + raw({1, 0, 0})); }, refused("after its end"));
    EXPECT_THAT([&] { Importance::read("tests/data/models/smallthinker/model.gguf"); }, refused("no entries"));

    example().write(path, Importance::Format::Gguf);
    std::string bytes = read_file(path);
    bytes[bytes.find("stack.counts")] = 'x';
    EXPECT_THAT([&] { read_bytes(bytes); }, refused("is missing"));
}

}  // namespace
}  // namespace quern
