#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/api/routes.h"
#include "server/guard.h"

namespace quern::server {

using Log = std::function<void(const std::string& line)>;

/// Takes each request past the guard to its route, and turns whatever goes wrong into that route's kind of error.
class Router {
public:
    /// `log` gets a line for each request.
    Router(Service& service, Guard guard, Log log);

    /// Answers a connection's requests until it ends. Any number of threads may be in here.
    void converse(Connection& connection) const;

private:
    /// False if there was no request.
    bool answer_next(Connection& connection) const;
    const Route* find(const HttpRequest& request) const;
    void dispatch(Call& call, HttpRequest& request, const Route* route) const;

    Service& service_;
    Guard guard_;
    Log log_;
    std::vector<Route> routes_;
};

}  // namespace quern::server
