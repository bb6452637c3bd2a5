cmake_minimum_required(VERSION 3.22)
project(quern VERSION 0.1.0 LANGUAGES CXX)

option(QUERN_TESTS "Build the tests" OFF)
option(QUERN_WERROR "Treat warnings in src/ as errors" OFF)
set(QUERN_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/modules.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(edit REQUIRED IMPORTED_TARGET libedit)

quern_module(base fmt::fmt nlohmann_json::nlohmann_json PkgConfig::utf8proc Threads::Threads)
quern_module(quant quern_base)
quern_module(checkpoint quern_quant)
quern_module(tokenizer quern_checkpoint simdjson::simdjson PkgConfig::pcre2)
quern_module(jinja quern_base)
quern_module(graph quern_checkpoint)
quern_module(state quern_graph)
quern_module(backend quern_state)
quern_module(layers quern_graph)
quern_module(models quern_layers)
quern_module(hub quern_checkpoint CURL::libcurl OpenSSL::Crypto)
quern_module(chat quern_jinja quern_tokenizer)
quern_module(engine quern_models quern_backend quern_chat)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(quern ${cli_sources})
target_link_libraries(quern PRIVATE quern_engine quern_hub CLI11::CLI11 PkgConfig::edit)
target_compile_definitions(quern PRIVATE QUERN_VERSION="${PROJECT_VERSION}")
quern_warnings(quern)
# CLI11 takes most of a minute to optimise, and runs once.
set_source_files_properties(src/cli/arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)

# -O3 vectorises the plain loops in these.
if(NOT QUERN_SANITIZE)
    set_property(SOURCE src/backend/cpu/kernels/avx2.cpp src/backend/cpu/kernels/portable.cpp
                        src/backend/cpu/attend_routine.cpp APPEND PROPERTY COMPILE_OPTIONS -O3)
endif()
# Only this file may use more than the baseline instruction set. It is chosen at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set_property(SOURCE src/backend/cpu/kernels/avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c)
endif()
