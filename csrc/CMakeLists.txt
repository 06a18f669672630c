# The C library. It knows nothing of Python.
file(GLOB sources CONFIGURE_DEPENDS */*.c kernels/portable/*.c)
add_library(tensortach STATIC ${sources})
add_library(tensortach::tensortach ALIAS tensortach)

# Only these files are compiled for newer CPUs; kernels/table.c picks among them at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  target_compile_definitions(tensortach PRIVATE TACH_WITH_X86)
  file(GLOB avx2_sources CONFIGURE_DEPENDS kernels/avx2/*.c)
  file(GLOB avx512_sources CONFIGURE_DEPENDS kernels/avx512/*.c)
  target_sources(tensortach PRIVATE ${avx2_sources} ${avx512_sources})
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  set_source_files_properties(${avx512_sources} PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  target_compile_definitions(tensortach PRIVATE TACH_WITH_NEON)
  target_sources(tensortach PRIVATE kernels/neon/dot.c kernels/neon/elementwise.c kernels/neon/kernels.c)
  set_source_files_properties(kernels/neon/dot.c PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

target_include_directories(tensortach PUBLIC include PRIVATE .)
target_compile_definitions(tensortach PRIVATE _DEFAULT_SOURCE)
# A multiply and an add are fused only where the code says so: int8 results depend on it.
target_compile_options(tensortach PRIVATE -ffp-contract=off ${TENSORTACH_WARNINGS})
find_package(Threads REQUIRED)
target_link_libraries(tensortach PRIVATE m Threads::Threads)
set_target_properties(tensortach PROPERTIES
  C_VISIBILITY_PRESET hidden
  POSITION_INDEPENDENT_CODE ON)

if(TENSORTACH_USE_NVTX)
  # The headers come with the nvidia-nvtx wheel, in whichever folder Python imports from, or with CUDA.
  find_package(Python QUIET COMPONENTS Interpreter)
  if(Python_Interpreter_FOUND)
    execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
      OUTPUT_VARIABLE python_path)
  endif()
  find_path(TENSORTACH_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h
    HINTS ${python_path} ENV CUDA_PATH PATHS /usr/local/cuda
    PATH_SUFFIXES nvidia/cu13/include nvidia/nvtx/include include)
  if(EXISTS "${TENSORTACH_NVTX_INCLUDE_DIR}/nvtx3/nvToolsExt.h")
    message(STATUS "NVTX: ${TENSORTACH_NVTX_INCLUDE_DIR}")
    target_include_directories(tensortach SYSTEM PRIVATE "${TENSORTACH_NVTX_INCLUDE_DIR}")
    target_compile_definitions(tensortach PRIVATE TACH_USE_NVTX)
    target_link_libraries(tensortach PRIVATE ${CMAKE_DL_LIBS})
  else()
    unset(TENSORTACH_NVTX_INCLUDE_DIR CACHE)
    message(STATUS "NVTX: no headers, so Nsight Systems will show no regions. "
      "Run pip install nvidia-nvtx, or set TENSORTACH_NVTX_INCLUDE_DIR.")
  endif()
endif()
