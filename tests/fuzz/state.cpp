// The input is a byte that chooses a model, and then a sequence's file without its header. The last choice is instead
// a file of a piece folder. Checksums are made to fit, as one who forges a file would make them.
#include <cstring>

#include "base/files.h"
#include "fuzz/harness.h"
#include "scheduler/piece_folder.h"
#include "scheduler/sequence_file.h"
#include "support/tiny_models.h"

namespace quern::fuzz {

namespace {

/// One of each kind of state: plain, windows, recurrent, images, and an encoder's source.
constexpr std::array kModels{"llama", "mistral", "mamba", "mllama", "t5"};

// Both formats have a header of this size, which ends with a digest and then the checksum.
constexpr size_t kHeaderBytes = 48;
constexpr size_t kChecksumAt = kHeaderBytes - sizeof(Digest);

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

struct Loaded {
    explicit Loaded(const char* name)
        : model(test::trace_case(test::case_path(name))), engine(model, test::engine_options(1, 16, TensorType::F16)) {}

    std::string save(const Sequence& sequence) {
        const std::vector<std::byte> bytes = write_sequence(engine, {}, sequence);
        return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
    }

    Model model;
    Engine engine;
};

Loaded& loaded(size_t choice) {
    static std::array<std::optional<Loaded>, kModels.size()> all;
    if (!all[choice]) all[choice].emplace(kModels[choice]);
    return *all[choice];
}

Inputs seeds() {
    Inputs inputs;
    for (size_t choice = 0; choice < kModels.size(); ++choice) {
        Loaded& each = loaded(choice);
        Sequence sequence = each.engine.new_sequence();
        const test::Prompt prompt = test::case_prompt(each.model, test::case_path(kModels[choice]));
        for (const int length : {0, 1, 9, std::min(prompt.size(), 66)}) {
            if (length > 0) test::logits_up_to(each.engine, sequence, prompt, length);
            inputs.push_back(static_cast<char>(choice) + each.save(sequence).substr(kHeaderBytes));
        }
    }
    for (const auto& path : files_under("tests/data/saved_state/mistral", "", ".state"))
        inputs.push_back(static_cast<char>(kModels.size()) + read_file(path).substr(0, 640));
    return inputs;
}

void restore_sequence(Loaded& each, std::string_view body) {
    Engine& engine = each.engine;
    std::string file = each.save(engine.new_sequence()).substr(0, kHeaderBytes).append(body);
    const Digest checksum = Hasher().add_bytes(bytes_of(body)).digest();
    std::memcpy(&file[kChecksumAt], &checksum, sizeof checksum);
    Sequence sequence = read_sequence(engine, {}, bytes_of(file));
    const std::string saved = each.save(sequence);
    require(saved.size() == file.size(), "a restored sequence is saved at the same size");
    require(each.save(read_sequence(engine, {}, bytes_of(saved))) == saved, "saving and restoring changes nothing");

    static constexpr std::array<Token, 2> kTokens{1, 2};
    for (int round = 0; round < 2; ++round) {
        const int before = sequence.length();
        engine.run({{&sequence, kTokens}}, [](size_t, int, std::span<const float>) {});
        require(sequence.length() == before + std::ssize(kTokens), "a restored sequence goes on");
        require(sequence.truncate(before / 2) <= before / 2, "a restored sequence goes back");
    }
}

void read_piece(std::string file) {
    constexpr size_t kRunLengthAt = 12;
    file.resize(std::max(file.size(), kHeaderBytes));
    uint32_t run_length = 0;
    PieceKey key;
    std::memcpy(&run_length, &file[kRunLengthAt], sizeof run_length);
    std::memcpy(&key.stem, &file[kChecksumAt - sizeof(Digest)], sizeof(Digest));
    key.run.resize(std::min<size_t>(run_length, (file.size() - kHeaderBytes) / sizeof(uint64_t)));
    const std::span<std::byte> run = std::as_writable_bytes(std::span(key.run));
    std::ranges::copy(bytes_of(file).subspan(kHeaderBytes, run.size()), run.begin());
    const std::span<const std::byte> payload = bytes_of(file).subspan(kHeaderBytes + run.size());
    const Digest checksum = digest_of(key.stem, key.run, payload);
    std::memcpy(&file[kChecksumAt], &checksum, sizeof checksum);

    const std::filesystem::path& root = empty_folder();
    const std::filesystem::path path = root / "state-v1" / (digest_of(key.stem, key.run).hex() + ".state");
    write_file(path, file);
    PieceFolder folder(root, 1 << 20, [](const std::string&) {});
    require(folder.bytes() == (exists(path) ? file.size() : 0), "a folder counts the files that it keeps");
    if (!folder.contains(key)) fail("the piece is dropped");
    require(folder.closest(key).length == std::ssize(key.run), "a piece is closest to itself");
    std::vector<std::byte> read(payload.size());
    require(folder.read(key, read) && std::ranges::equal(read, payload), "a piece gives its payload");
    read.emplace_back();
    require(!folder.read(key, read) && folder.bytes() == 0 && !exists(path), "a piece of another size is dropped");
}

void run(std::string_view input) {
    const size_t choice = take_choice(input, kModels.size() + 1);
    choice < kModels.size() ? restore_sequence(loaded(choice), input) : read_piece(std::string(input));
}

}  // namespace

const Target kState{"state", seeds, run};

}  // namespace quern::fuzz
