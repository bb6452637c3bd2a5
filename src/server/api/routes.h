#pragma once

#include <string_view>
#include <vector>

#include "server/call.h"

namespace quern::server {

struct Route {
    std::string_view method;  ///< GET also answers HEAD.
    std::string path;         ///< A final * stands for any text.
    void (*answer)(Call& call);
    const Dialect* dialect;
    bool needs_key = true;
    const char* telling_header = nullptr;  ///< For a path that two APIs share: only this one's clients send it.
};

extern const Dialect kOpenAiDialect;
extern const Dialect kOllamaDialect;

std::vector<Route> openai_routes();
std::vector<Route> responses_routes();
std::vector<Route> anthropic_routes();
std::vector<Route> ollama_routes();
std::vector<Route> embedding_routes();
std::vector<Route> llama_cpp_routes();
std::vector<Route> monitoring_routes();
std::vector<Route> page_routes();

}  // namespace quern::server
