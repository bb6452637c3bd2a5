#include "cli/input_files.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"

namespace quern::cli {

namespace {

namespace fs = std::filesystem;

bool matches(const char* pattern, const fs::path& file) { return ::fnmatch(pattern, file.filename().c_str(), 0) == 0; }

/// The path itself, with every part of a split file or what is read of a folder, in order.
std::vector<fs::path> files_of(const fs::path& input) {
    constexpr const char* kInFolders[] = {"*.safetensors*", "*config.json", "*token*.json", "*template*", "*vocab*"};
    constexpr const char* kPart = R"(*-?????-of-?????.gguf)";
    constexpr size_t kPartSuffix = std::string_view(kPart).size() - 1;

    std::error_code ignored;
    const bool is_folder = fs::is_directory(input, ignored);
    std::vector<fs::path> files{input};
    if (!is_folder && !matches(kPart, input)) return files;
    const std::string name = input.filename();
    for (const fs::path& file :
         fs::directory_iterator(is_folder ? input : fs::absolute(input).parent_path(), ignored)) {
        const bool is_read =
            is_folder ? std::ranges::any_of(kInFolders, [&](const char* pattern) { return matches(pattern, file); })
                      : matches(kPart, file) &&
                            file.filename().string().starts_with(name.substr(0, name.size() - kPartSuffix + 1));
        if (is_read) files.push_back(file);
    }
    std::ranges::sort(files);
    return files;
}

}  // namespace

void require_not_an_input(const std::string& output, const Arguments& arguments, const fs::path& model,
                          std::vector<fs::path> others) {
    std::error_code ignored;
    if (!fs::is_regular_file(output, ignored)) return;
    others.insert(others.end(), {model, arguments.projector, arguments.quant.imatrix});
    others.insert(others.end(), arguments.images.begin(), arguments.images.end());
    if (arguments.draft.names_model()) others.emplace_back(arguments.draft.choice);
    for (const auto* adapters : {&arguments.adapters.loras, &arguments.adapters.control_vectors}) {
        for (const AdapterFlags::File& adapter : *adapters) others.emplace_back(adapter.path);
    }
    for (const fs::path& input : others) {
        if (std::ranges::any_of(files_of(input),
                                [&](const fs::path& file) { return fs::equivalent(output, file, ignored); }))
            fail("writing {} would replace a file that this command reads; name another file", output);
    }
}

Digest content_of(Digest stored, const Arguments& arguments) {
    Hasher hasher;
    const auto add_files = [&](const fs::path& input) {
        for (const fs::path& file : files_of(input)) {
            if (fs::is_regular_file(file)) hasher.add(read_file(file));
        }
    };
    hasher.add(stored);
    if (arguments.quant.mix) hasher.add(arguments.quant.mix->name);
    if (!arguments.quant.imatrix.empty()) add_files(arguments.quant.imatrix);
    for (const AdapterFlags::File& lora : arguments.adapters.loras) {
        const fs::path path = lora.path;
        add_files(path);
        if (path.extension() == ".safetensors") add_files(path.parent_path() / "adapter_config.json");
    }
    for (const AdapterFlags::File& vector : arguments.adapters.control_vectors) add_files(vector.path);
    if (const auto& layers = arguments.adapters.layers) hasher.add(layers->first).add(layers->last);
    return hasher.digest();
}

}  // namespace quern::cli
