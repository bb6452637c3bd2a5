# Each folder of src/ is one static library, and its twin in tests/ is one test program.

if(QUERN_TESTS)
    enable_testing()
    find_package(GTest REQUIRED)
endif()

function(quern_warnings target)
    target_compile_options(${target} PRIVATE
                           "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${QUERN_WERROR}>:-Werror>>")
endfunction()

function(quern_test_options target)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    # Test bodies gain nothing from optimisation, and compile three times faster without it.
    if(NOT QUERN_SANITIZE)
        target_compile_options(${target} PRIVATE -O0)
    endif()
endfunction()

# Cuts NAME_test into shards that ctest can run at once.
function(quern_test_shards name shards)
    foreach(shard RANGE 1 ${shards})
        math(EXPR index "${shard} - 1")
        add_test(NAME ${name}_${shard} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
        set_tests_properties(${name}_${shard} PROPERTIES ENVIRONMENT
                             "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
    endforeach()
endfunction()

# quern_module(NAME LIBRARY...) builds src/NAME as quern_NAME, and tests/NAME as NAME_test.
function(quern_module name)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
    list(FILTER sources EXCLUDE REGEX "/src/backend/(cuda|mpi)/") # which are libraries of their own
    if(NOT sources)
        return()
    endif()
    add_library(quern_${name} STATIC ${sources})
    target_include_directories(quern_${name} PUBLIC src)
    target_link_libraries(quern_${name} PUBLIC ${ARGN})
    quern_warnings(quern_${name})

    file(GLOB_RECURSE tests CONFIGURE_DEPENDS tests/${name}/*.cpp)
    if(QUERN_TESTS AND tests)
        add_executable(${name}_test ${tests})
        quern_test_options(${name}_test)
        target_link_libraries(${name}_test PRIVATE quern_${name} GTest::gmock GTest::gtest_main)
        if(name STREQUAL "engine")
            quern_test_shards(${name} 6) # the families' suite takes most of the time
        else()
            quern_test_shards(${name} 1)
        endif()
    endif()
endfunction()
