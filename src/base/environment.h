#pragma once

#include <functional>
#include <optional>
#include <string>

namespace quern {

/// Looks up an environment variable. Code takes one as a parameter so that tests need not change the process.
using Environment = std::function<std::optional<std::string>(const std::string& name)>;

/// The process's own environment. A variable set to nothing counts as unset.
std::optional<std::string> process_environment(const std::string& name);

}  // namespace quern
