#include "fuzz/harness.h"

#include <algorithm>

#include "base/files.h"
#include "engine/engine.h"
#include "image/decode.h"
#include "support/scratch_folder.h"

namespace quern::fuzz {

namespace fs = std::filesystem;

void require(bool holds, std::string_view property) {
    if (!holds) throw std::logic_error(fmt::format("it does not hold that {}", property));
}

void require_one_line(const Error& error) {
    const std::string_view message = error.what();
    if (message.empty() || message.find('\n') != std::string_view::npos)
        require(false, fmt::format("this error is one line: {}", message));
}

std::string join_parts(const Inputs& parts) {
    std::string input;
    for (const std::string& part : parts) input.append(part).push_back('\0');
    return input;
}

std::string_view take_part(std::string_view& input) {
    const std::string_view part = input.substr(0, input.find('\0'));
    input.remove_prefix(std::min(part.size() + 1, input.size()));
    return part;
}

size_t take_choice(std::string_view& input, size_t count) {
    if (input.empty()) return 0;
    const auto byte = static_cast<unsigned char>(input.front());
    input.remove_prefix(1);
    return byte % count;
}

const fs::path& empty_folder() {
    static const test::ScratchFolder folder;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder.path())) fs::remove_all(entry.path());
    return folder.path();
}

void write_file(const fs::path& path, std::string_view bytes) {
    fs::create_directories(path.parent_path());
    std::ofstream file(path, std::ios::binary);
    require((file << bytes).flush().good(), "a scratch file can be written");
}

void write_parts(std::string_view& input, const fs::path& folder, std::span<const std::string_view> names) {
    for (const std::string_view name : names) {
        if (const std::string_view part = take_part(input); !part.empty()) write_file(folder / name, part);
    }
}

std::string read_if_present(const fs::path& path) { return fs::exists(path) ? read_file(path) : ""; }

std::vector<fs::path> files_under(const fs::path& folder, std::string_view start, std::string_view end) {
    std::vector<fs::path> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
        const std::string name = entry.path().filename();
        if (name.starts_with(start) && name.ends_with(end)) files.push_back(entry.path());
    }
    std::ranges::sort(files);
    return files;
}

std::string_view filler() {
    static const std::string bytes(size_t{320} << 10, '\x3C');
    return bytes;
}

void try_model(const fs::path& path) {
    const Checkpoint checkpoint = Checkpoint::open(path);
    for (const auto& [name, tensor] : checkpoint.tensors) {
        if (!tensor.is_runnable() || tensor.elements() == 0) continue;
        std::vector<float> row(tensor.columns());
        tensor.decode_row(tensor.rows() - 1, row);
    }

    const Model model = Model::trace(checkpoint);
    EngineOptions options;
    options.threads = 1;
    options.batch = 4;
    options.context = std::min(model.context, 64);
    options.memory = 64 << 20;
    Engine engine(model, options);
    std::vector<Token> tokens{0, 0, engine.input_tokens() - 1};
    std::vector<SharedPatches> images;
    if (const Senses& senses = model.senses; senses.tower_token()) {
        tokens.front() = *senses.tower_token();
        images.push_back(std::make_shared<const Patches>(
            senses.vision ? senses.vision->prepare(read_image("tests/data/models/mllama/image0.png"))
                          : Patches::of_text({0, 0})));
    }
    Sequence sequence = engine.new_sequence();
    engine.run({{&sequence, tokens, Engine::Logits::Last, images}}, [](size_t, int, std::span<const float>) {});
    require(sequence.length() == std::ssize(tokens), "a model that loads takes a step");
}

}  // namespace quern::fuzz
