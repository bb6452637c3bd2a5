#pragma once

#include <span>
#include <string_view>

namespace quern::server {

struct PageFile {
    std::string_view name;
    std::string_view bytes;
};

/// The files of web/, and the libraries that they use. The build writes the definition (cmake/chat_page.cmake).
std::span<const PageFile> page_files();

}  // namespace quern::server
