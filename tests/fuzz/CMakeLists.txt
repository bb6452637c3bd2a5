# The harnesses as an ordinary test. The folder libfuzzer builds them for `./dev fuzz`.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fuzz_test ${sources})
set_target_properties(fuzz_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
quern_test_options(fuzz_test)
target_link_libraries(fuzz_test PRIVATE quern_server GTest::gmock GTest::gtest_main)
quern_test_shards(fuzz 1)
