#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <new>

#include "base/error.h"
#include "cli/command_line.h"
#include "cli/ranks.h"

namespace {

/// A closed standard descriptor would go to the next file opened, and output would land in that file. The stand-in is
/// read-only, so writing to it still fails.
void occupy_standard_descriptors() {
    for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
    }
}

/// Unlike fmt::print, this does not throw if standard error cannot be written.
int report_failure(const std::string& message) {
    std::fprintf(stderr, "quern: %s\n", message.c_str());
    return 1;
}

}  // namespace

int main(int argc, char** argv) {
    occupy_standard_descriptors();
    try {
        const auto parsed = quern::cli::parse_command_line(argc, argv);
        if (const int* status = std::get_if<int>(&parsed)) return *status;
        quern::cli::run_on_ranks(std::get<quern::cli::Arguments>(parsed));
        return 0;
    } catch (const std::bad_alloc&) {
        return report_failure("out of memory; try a smaller model or input");
    } catch (const std::filesystem::filesystem_error& error) {
        return report_failure(fmt::format("cannot use {}: {}; check the path and its permissions",
                                          error.path1().string(), error.code().message()));
    } catch (const std::exception& error) {
        return report_failure(error.what());
    }
}
