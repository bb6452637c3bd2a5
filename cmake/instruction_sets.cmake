# The only files that may use more than the baseline instruction set. They are chosen at run time.

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH QUERN_ROOT)

# Finds the sources in the kernels' folder that match a list of patterns.
function(quern_kernel_sources result patterns)
    list(TRANSFORM patterns REPLACE "(.+)" "${QUERN_ROOT}/src/backend/cpu/kernels/\\1.cpp")
    file(GLOB sources CONFIGURE_DEPENDS ${patterns})
    set(${result} ${sources} PARENT_SCOPE)
endfunction()

# quern_kernel_options(PATTERNS OPTION...)
function(quern_kernel_options patterns)
    quern_kernel_sources(sources "${patterns}")
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
endfunction()

function(quern_instruction_set_options)
    if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
        quern_kernel_options(avx* -mavx2 -mfma -mf16c)
        quern_kernel_options(avx_vnni* -mavxvnni)
        quern_kernel_options(avx512* -mavx512f -mavx512bw -mavx512dq -mavx512vl)
        quern_kernel_options("avx512;avx512_*" -mavx512vnni)
        set_property(SOURCE ${QUERN_ROOT}/src/quant/search/avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2)
    elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
        quern_kernel_options(neon* -march=armv8.2-a+dotprod)
        quern_kernel_options(i8mm* -march=armv8.2-a+dotprod+i8mm)
        # GCC's first scheduling pass moves loads so far ahead that the accumulators spill.
        quern_kernel_options("neon*;i8mm*" $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
    endif()
endfunction()

# quern_test_wide_code(LIBRARY...) adds the test that those files share no function with the others.
function(quern_test_wide_code)
    list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE libraries)
    add_test(NAME wide_code_is_private COMMAND ${QUERN_ROOT}/tools/wide_code_is_private.sh ${CMAKE_NM} ${libraries})
endfunction()
