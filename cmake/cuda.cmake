# src/backend/cuda/device is the only folder that needs the CUDA toolkit. It becomes quern_device, which only programs
# link, so that the tests can link an emulation in its place.

set(QUERN_DEVICE ${PROJECT_SOURCE_DIR}/src/backend/cuda/device)
file(GLOB QUERN_KERNELS CONFIGURE_DEPENDS ${QUERN_DEVICE}/*.cu)

if(QUERN_CUDA AND NOT QUERN_SANITIZE)
    find_package(CUDAToolkit 13 QUIET)
endif()
if(CUDAToolkit_FOUND)
    find_file(QUERN_CUBLAS_HEADER cublas_v2.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH)
    if(NOT QUERN_CUBLAS_HEADER)
        message(WARNING "The CUDA toolkit lacks cuBLAS's headers, so quern will not use a GPU.")
    endif()
elseif(QUERN_CUDA AND NOT QUERN_SANITIZE AND EXISTS /dev/nvidiactl)
    message(WARNING "There is no nvcc of CUDA 13 or later, so quern will not use this machine's GPU.")
endif()

if(CUDAToolkit_FOUND AND QUERN_CUBLAS_HEADER)
    set(QUERN_HAS_CUDA ON)
    # Code for 8.0 also runs on 8.6 and 8.9. For later GPUs, the driver compiles that of 9.0 once.
    set(CMAKE_CUDA_ARCHITECTURES "75-real;80-real;90" CACHE STRING "The GPUs to compile for")
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
    enable_language(CUDA)
    # CMake knows this flag only from 3.25.2 on.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA_STANDARD 20)
    add_library(quern_device STATIC ${QUERN_KERNELS} ${QUERN_DEVICE}/runtime.cpp ${QUERN_DEVICE}/open_libraries.cpp)
    # Relaxed constexpr lets kernels call the formats' functions.
    target_compile_options(quern_device PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr --compress-mode=size>)
    target_compile_definitions(quern_device PRIVATE QUERN_CUDA_LIBRARY_FOLDER="${CUDAToolkit_LIBRARY_DIR}")
    target_link_libraries(quern_device PRIVATE CUDA::cudart_static)
else()
    add_library(quern_device STATIC ${QUERN_DEVICE}/absent.cpp)
endif()
target_link_libraries(quern_device PUBLIC quern_cuda)
quern_warnings(quern_device)
