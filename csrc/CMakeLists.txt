# The C library. It knows nothing of Python.
file(GLOB sources CONFIGURE_DEPENDS */*.c kernels/portable/*.c)
add_library(tensortach STATIC ${sources})
add_library(tensortach::tensortach ALIAS tensortach)

# Only these files are compiled for newer CPUs; kernels/table.c picks among them at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  file(GLOB avx2_sources CONFIGURE_DEPENDS kernels/avx2/*.c)
  file(GLOB avx512_sources CONFIGURE_DEPENDS kernels/avx512/*.c)
  target_sources(tensortach PRIVATE ${avx2_sources} ${avx512_sources})
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  set_source_files_properties(${avx512_sources} PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
endif()

target_include_directories(tensortach PUBLIC include PRIVATE .)
target_compile_definitions(tensortach PRIVATE _DEFAULT_SOURCE)
# A multiply and an add are fused only where the code says so: int8 results depend on it.
target_compile_options(tensortach PRIVATE -ffp-contract=off ${TENSORTACH_WARNINGS})
target_link_libraries(tensortach PRIVATE m)
set_target_properties(tensortach PROPERTIES
  C_VISIBILITY_PRESET hidden
  POSITION_INDEPENDENT_CODE ON)
