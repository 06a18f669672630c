# The C tests of the GPU, and an emulator that stands in for NVIDIA's driver where there is none.
enable_language(CXX)
find_package(Threads REQUIRED)
find_path(TENSORTACH_CUDA_INCLUDE_DIR cuda.h HINTS "${TENSORTACH_NVCC}/../.." ENV CUDA_PATH
  PATHS /usr/local/cuda PATH_SUFFIXES include REQUIRED)
set(emulator_folder "${CMAKE_CURRENT_BINARY_DIR}/emulated")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(SYSTEM "${TENSORTACH_CUDA_INCLUDE_DIR}")
include_directories("${PROJECT_SOURCE_DIR}/csrc" "${PROJECT_SOURCE_DIR}/csrc/include")

file(GLOB abi_checks CONFIGURE_DEPENDS *_abi.c)
add_library(abi_checks OBJECT ${abi_checks})

option(TENSORTACH_EMULATE_GPU "Run the GPU's tests on an emulator" ON)
if(TENSORTACH_EMULATE_GPU)
  add_subdirectory(emulator)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "^.*/test_(.*)\\.c$" "gpu_\\1" name ${source})
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND test_${name})
  if(TENSORTACH_EMULATE_GPU)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${emulator_folder}")
  endif()
endforeach()
