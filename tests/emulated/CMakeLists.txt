# The kernel tests, for instruction sets that this processor may lack. `./dev emulate` builds this once for each family
# of processors. It is a project of its own, so that nothing emulated can end up in quern.
cmake_minimum_required(VERSION 3.22)
project(quern_emulated LANGUAGES CXX)

include(../../cmake/toolchain.cmake)
include(../../cmake/instruction_sets.cmake)
enable_testing()

set(CMAKE_CXX_FLAGS_RELEASE -O1)
set(src ${QUERN_ROOT}/src)
include_directories(${src} ${QUERN_ROOT}/tests)

# emulated_test(NAME INSTRUCTION_SETS FILTER COMMAND...) runs the tests that match, and checks what is available.
function(emulated_test name instruction_sets filter)
    add_test(NAME ${name} COMMAND ${ARGN} --gtest_filter=InstructionSets.*:${filter})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT EXPECTED_INSTRUCTION_SETS=${instruction_sets})
endfunction()

include(${CMAKE_SYSTEM_PROCESSOR}_tests.cmake)
