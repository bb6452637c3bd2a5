# The harnesses under libFuzzer, ASan and UBSan. `./dev fuzz` builds this with Clang. Only the modules that read input
# are compiled here; the others come from the ordinary build in NATIVE_BUILD.
cmake_minimum_required(VERSION 3.22)
project(quern_fuzz LANGUAGES CXX)

include(../../../cmake/toolchain.cmake)
get_filename_component(root ../../.. ABSOLUTE)

find_package(fmt REQUIRED)
find_package(simdjson REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(system REQUIRED IMPORTED_TARGET libxxhash libpcre2-8 libutf8proc libjpeg libpng libwebpdemux libwebp)

set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only")
add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
# These take long to compile, and find little that the address checks do not.
add_compile_options(-fno-sanitize=null,alignment,object-size,vptr,function,pointer-overflow)
add_compile_definitions(_GLIBCXX_ASSERTIONS QUERN_VERSION="fuzz")
include_directories(${root}/src ${root}/tests)
link_libraries(fmt::fmt simdjson::simdjson OpenSSL::Crypto PkgConfig::system)

add_library(headers OBJECT ${root}/src/base/assertion.cpp)
target_precompile_headers(headers PRIVATE <algorithm> <chrono> <filesystem> <functional> <map> <mutex> <optional> <set>
                          <span> <variant> <fmt/format.h> <nlohmann/json.hpp>)

set(modules server scheduler engine state models layers graph chat grammar jinja tokenizer checkpoint base)
foreach(module ${modules})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/src/${module}/*.cpp)
    list(FILTER sources EXCLUDE REGEX "/src/(graph/ranks|engine/drafting)/")
    add_library(${module} STATIC ${sources})
    target_precompile_headers(${module} REUSE_FROM headers)
endforeach()

# The linker takes each object from the first library that has it.
file(GLOB native CONFIGURE_DEPENDS ${NATIVE_BUILD}/libquern_*.a)
list(FILTER native INCLUDE REGEX "_(adapters|backend|cuda|engine|graph|image|quant|ranks)\\.a$")
file(GLOB harnesses CONFIGURE_DEPENDS ../*.cpp)
list(FILTER harnesses EXCLUDE REGEX "_test\\.cpp$")
add_library(harnesses OBJECT main.cpp ${harnesses})
target_precompile_headers(harnesses REUSE_FROM headers)
add_executable(fuzz $<TARGET_OBJECTS:harnesses>)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer,address,undefined)
target_link_libraries(fuzz PRIVATE -Wl,--start-group ${modules} ${native} -Wl,--end-group)
