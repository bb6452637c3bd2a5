// The chat page. It holds no secret, so it needs no key, and asks the user for one.
#include <algorithm>

#include "server/api/routes.h"
#include "server/page_files.h"

namespace quern::server {

namespace {

/// Even if some model output became markup, it could neither run nor send anything anywhere.
constexpr std::string_view kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

std::string_view content_type(std::string_view name) {
    if (name.ends_with(".html")) return "text/html; charset=utf-8";
    if (name.ends_with(".css")) return "text/css; charset=utf-8";
    if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
    QUERN_ASSERT(name.ends_with(".svg"));
    return "image/svg+xml";
}

void send_file(Call& call) {
    const std::string name = call.request().path == "/" ? "index.html" : call.request().path.substr(1);
    const PageFile& file = *std::ranges::find(page_files(), name, &PageFile::name);
    call.connection().add_header("Content-Security-Policy", kPolicy);
    call.connection().add_header("Referrer-Policy", "no-referrer");
    call.connection().add_header("Cache-Control", "no-cache");
    call.connection().reply(200, content_type(name), file.bytes);
}

}  // namespace

std::vector<Route> page_routes() {
    std::vector<Route> routes{{"GET", "/", send_file, &kOpenAiDialect, /*needs_key=*/false}};
    for (const PageFile& file : page_files())
        routes.push_back({"GET", fmt::format("/{}", file.name), send_file, &kOpenAiDialect, /*needs_key=*/false});
    return routes;
}

}  // namespace quern::server
