# The GPU's tests are linked twice: with the emulation as cuda_test, and with the real device code as gpu_check.

find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS context)

# The kernels and runtime.cpp as they are, over stand-ins for CUDA's headers.
file(GLOB emulation CONFIGURE_DEPENDS emulation/*.cpp)
add_library(emulated_device STATIC ${QUERN_KERNELS} ${QUERN_DEVICE}/runtime.cpp ${emulation})
set_source_files_properties(${QUERN_KERNELS} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++;-O1;-Wno-unknown-pragmas")
target_compile_options(emulated_device PRIVATE -fno-strict-aliasing)
target_include_directories(emulated_device PRIVATE emulation)
target_link_libraries(emulated_device PUBLIC quern_cuda PRIVATE Boost::context)
quern_warnings(emulated_device)

file(GLOB tests CONFIGURE_DEPENDS *.cpp)
set(op_tests ops attention_ops mixture_ops recurrent_ops)
list(TRANSFORM op_tests REPLACE "(.+)" "../backend/\\1_test.cpp")
add_library(gpu_tests OBJECT ${tests} ${op_tests})
quern_test_options(gpu_tests)
target_link_libraries(gpu_tests PUBLIC quern_scheduler GTest::gmock GTest::gtest_main)

add_executable(cuda_test)
target_link_libraries(cuda_test PRIVATE gpu_tests emulated_device)
quern_test_shards(cuda 4)

add_executable(quern_emulated)
target_link_libraries(quern_emulated PRIVATE quern_cli emulated_device)
set(programs cuda_test quern_emulated)

if(QUERN_HAS_CUDA)
    add_executable(gpu_check)
    target_link_libraries(gpu_check PRIVATE gpu_tests quern_device)
    list(APPEND programs gpu_check)
endif()
set_target_properties(${programs} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
