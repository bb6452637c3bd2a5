#pragma once

#include <string>
#include <vector>

#include "server/connection.h"

namespace quern::server {

struct Access {
    std::vector<std::string> api_keys;  ///< If there are any, a request needs one of them.
    std::vector<std::string> hosts;     ///< More names that the server goes by. "*" allows any.
    std::vector<std::string> origins;   ///< Of other sites whose pages may call it. "*" allows any.
};

/// Keeps out what the user did not ask for. A page on any site can make a browser send requests to localhost: it then
/// gives its own Origin, or, if it has pointed its own name at this machine, its own Host.
class Guard {
public:
    Guard(Access access, const Listener& listener);

    /// Throws 403 for a foreign Host or Origin.
    void check_source(const HttpRequest& request) const;
    /// Throws 401 for a missing or wrong key.
    void check_key(const HttpRequest& request) const;

private:
    Access access_;
    bool is_loopback_;
};

}  // namespace quern::server
