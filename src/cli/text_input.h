// Prose that the user pipes in or names.
#pragma once

#include <string>

namespace quern::cli {

/// Standard input, with no byte order mark, and "\n" for every kind of line end. Refuses UTF-16. Other bytes that are
/// not UTF-8 stay, with a warning, since logs and texts that were cut short hold a few.
std::string read_piped_text();
/// The same for a file.
std::string read_text_file(const std::string& path);

}  // namespace quern::cli
