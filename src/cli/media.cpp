#include "cli/media.h"

#include "base/environment.h"
#include "image/decode.h"

namespace quern::cli {

SharedPatches read_patches(const std::string& image_file, const Senses& senses) {
    const Vision& vision = senses.require_vision();
    return std::make_shared<const Patches>(vision.prepare(read_image(image_file)));
}

std::vector<SharedPatches> read_media(const Arguments& arguments, const Senses& senses) {
    if (arguments.has_audio) senses.refuse_audio();
    std::vector<SharedPatches> images;
    images.reserve(arguments.images.size());
    for (const std::string& file : arguments.images) images.push_back(read_patches(file, senses));
    return images;
}

std::string typed_path(std::string text) {
    if (std::error_code ignored; std::filesystem::exists(text, ignored)) return text;
    text.erase(text.find_last_not_of(" \t\n") + 1);
    std::string path;
    char quote_mark = 0;
    for (size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        // An apostrophe that nothing closes is part of the name.
        if (quote_mark == 0 && (c == '\'' || c == '"') && text.find(c, i + 1) != std::string::npos) {
            quote_mark = c;
        } else if (c == quote_mark) {
            quote_mark = 0;
        } else {
            path += c == '\\' && quote_mark == 0 && i + 1 < text.size() ? text[++i] : c;
        }
    }
    return path.starts_with("~/") ? process_environment("HOME").value_or("~") + path.substr(1) : path;
}

}  // namespace quern::cli
