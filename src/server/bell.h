#pragma once

#include <sys/eventfd.h>

#include "base/error.h"
#include "base/files.h"

namespace quern::server {

/// Wakes a thread that is polling sockets. Its descriptor stays readable from `ring` until `silence`.
class Bell {
public:
    Bell() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
        if (event_.get() < 0) fail("cannot make an event: {}; raise the limit on open files", last_system_error());
    }

    int descriptor() const { return event_.get(); }
    void ring() const { ::eventfd_write(event_.get(), 1); }
    void silence() const {
        eventfd_t rings = 0;
        ::eventfd_read(event_.get(), &rings);
    }

private:
    FileDescriptor event_;
};

}  // namespace quern::server
