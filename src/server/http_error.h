#pragma once

#include <optional>
#include <string>

#include "base/error.h"

namespace quern::server {

/// An error with its status. A plain Error is the client's mistake, and gets 400.
class HttpError : public Error {
public:
    struct Overflow {
        size_t tokens;
        int context;
    };

    HttpError(int code, const std::string& message, std::string field_path = {})
        : Error(message), status(code), field(std::move(field_path)) {}

    int status;
    std::string field;                 ///< Of the request, if one is to blame.
    std::optional<Overflow> overflow;  ///< For a prompt that is too long, which clients look out for.
};

/// The client has gone, or has stopped reading, so there is nobody to tell.
class Disconnected : public std::exception {};

}  // namespace quern::server
