#include <new>

#include "base/error.h"
#include "cli/arguments.h"

int main(int argc, char** argv) {
    try {
        const auto parsed = quern::cli::parse_arguments(argc, argv);
        if (const int* status = std::get_if<int>(&parsed)) return *status;
        const auto& arguments = std::get<quern::cli::Arguments>(parsed);
        arguments.command(arguments);
        return 0;
    } catch (const std::bad_alloc&) {
        fmt::print(stderr, "quern: out of memory; try a smaller model or input\n");
    } catch (const std::exception& error) {
        fmt::print(stderr, "quern: {}\n", error.what());
    }
    return 1;
}
