# The back end and what it rests on, cross-compiled and run by QEMU. It needs no library built for Arm: fmt is used as
# headers, and GoogleTest as Debian's sources.
set(googletest /usr/src/googletest)
set(test_framework ${googletest}/googletest/src/gtest-all.cc ${googletest}/googletest/src/gtest_main.cc)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${src}/backend/*.cpp ${src}/graph/*.cpp ${src}/state/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(backend/(cuda|mpi)|graph/ranks)/")
list(APPEND sources ${src}/base/assertion.cpp
     ${src}/base/error.cpp ${src}/base/files.cpp ${src}/base/machine.cpp ${src}/base/mapping.cpp
     ${src}/checkpoint/made_rows.cpp ${src}/checkpoint/tensor.cpp
     ${src}/quant/decode.cpp ${src}/quant/formats/codebooks.cpp ${src}/quant/tensor_type.cpp)
file(GLOB tests CONFIGURE_DEPENDS ${QUERN_ROOT}/tests/backend/*.cpp)

add_compile_definitions(FMT_HEADER_ONLY)
add_compile_options(-Wno-psabi)
add_library(backend STATIC ${sources})
quern_instruction_set_options()

add_executable(kernel_test ${tests} ${test_framework})
target_include_directories(kernel_test PRIVATE ${googletest}/googletest)
target_compile_options(kernel_test PRIVATE -O0)
target_link_libraries(kernel_test backend -static)

# Each runs on the plainest processor that has its instructions, so a wider one that crept in would crash it.
set(program $<TARGET_FILE:kernel_test>)
emulated_test(neon neon,portable */neon:ThreadTeam.*:Ceilings.* qemu-aarch64 -cpu neoverse-n1 ${program})
emulated_test(i8mm i8mm,neon,portable *ProductBits*/i8mm:*Largest*/i8mm qemu-aarch64 -cpu max ${program})
emulated_test(armv8 portable *ProductBits*/portable qemu-aarch64 -cpu cortex-a53 ${program})
quern_test_wide_code(backend)
