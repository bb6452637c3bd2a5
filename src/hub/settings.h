// The environment variables of huggingface_hub and curl, with the meanings that they have there.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/environment.h"

namespace quern::hub {

std::filesystem::path cache_folder(const Environment& environment);

/// The variable that forbids network traffic, if one does.
std::optional<std::string> offline_variable(const Environment& environment);

struct NetworkSettings {
    std::string endpoint;  ///< Without a final slash.
    std::string token;     ///< Empty if there is none, like all that follow.
    std::string http_proxy;
    std::string https_proxy;
    std::string no_proxy;
    std::string certificates;  ///< PEM text, in place of the system's bundle.
    std::string certificate_folder;
    int timeout_seconds = 30;  ///< How long connecting may take, and how long a transfer may stall.
};

NetworkSettings read_network_settings(const Environment& environment);

}  // namespace quern::hub
