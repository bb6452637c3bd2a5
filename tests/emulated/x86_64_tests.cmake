# QEMU has neither AVX-512 nor AVX-VNNI, so those kernels are compiled for AVX2, over SIMDe. All the rest, the tests
# included, is taken from NATIVE_BUILD.
find_package(fmt REQUIRED)
find_package(GTest REQUIRED)

quern_kernel_sources(wide_sources "avx512*;avx_vnni*")
set_property(SOURCE ${wide_sources} PROPERTY COMPILE_OPTIONS
             -mavx2 -mfma -mf16c -Wno-psabi -Wno-ignored-attributes -include ${CMAKE_CURRENT_SOURCE_DIR}/wide_intrinsics.h)

file(GLOB tests CONFIGURE_DEPENDS ${NATIVE_BUILD}/CMakeFiles/backend_test.dir/tests/backend/*.o)
set(libraries backend state graph checkpoint quant base)
list(TRANSFORM libraries REPLACE "(.+)" "${NATIVE_BUILD}/libquern_\\1.a")

# The linker takes nothing from a library that these sources define already.
add_executable(kernel_test runnable.cpp ${wide_sources} ${tests})
target_link_libraries(kernel_test ${libraries} fmt::fmt GTest::gmock GTest::gtest_main)

set(sets avx512_bf16,avx512,avx_vnni,avx512f)
emulated_test(avx512 ${sets} */avx512:*Bf16*/avx512_bf16:*ProductBits*/avx512f kernel_test)
emulated_test(avx_vnni ${sets} */avx_vnni kernel_test)

# The real program, on processors that lack what it was built with.
emulated_test(haswell avx2,portable *ProductBits*/avx2 qemu-x86_64 -cpu Haswell ${NATIVE_BUILD}/backend_test)
emulated_test(nehalem portable *ProductBits*/portable qemu-x86_64 -cpu Nehalem ${NATIVE_BUILD}/backend_test)
