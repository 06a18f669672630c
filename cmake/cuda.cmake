# Compiles each file of csrc/cuda/kernels/ to a fat binary, and writes a C file that embeds them.
# nvcc is all that this takes of the toolkit, and nothing of CUDA is linked.
set(TENSORTACH_CUDA "$ENV{TENSORTACH_CUDA}" CACHE STRING
  "Build the GPU kernels: ON, OFF, or AUTO for where nvcc is found")
string(TOUPPER "${TENSORTACH_CUDA}" cuda_wish)
if(NOT cuda_wish MATCHES "^(|AUTO|ON|OFF)$")
  message(FATAL_ERROR "TENSORTACH_CUDA is ${TENSORTACH_CUDA}, and must be AUTO, ON or OFF")
endif()

set(cuda_obstacle "TENSORTACH_CUDA is OFF")
set(cuda_major 0)
if(NOT cuda_wish STREQUAL "OFF")
  find_program(TENSORTACH_NVCC nvcc HINTS ENV CUDA_PATH ENV CUDA_HOME PATHS /usr/local/cuda
    PATH_SUFFIXES bin)
  set(cuda_obstacle "nvcc was not found; set CUDA_PATH")
  if(TENSORTACH_NVCC)
    # A trial, since nvcc may be too old, or refuse the host's compiler.
    file(WRITE "${PROJECT_BINARY_DIR}/cuda/trial.cu" "toolkit_major __CUDACC_VER_MAJOR__\n")
    execute_process(
      COMMAND "${TENSORTACH_NVCC}" -E -arch=sm_90 trial.cu
      WORKING_DIRECTORY "${PROJECT_BINARY_DIR}/cuda"
      OUTPUT_VARIABLE trial ERROR_VARIABLE trial_errors RESULT_VARIABLE trial_status)
    set(cuda_obstacle "${TENSORTACH_NVCC} cannot compile for sm_90: ${trial_errors}")
    if(trial_status EQUAL 0 AND trial MATCHES "toolkit_major ([0-9]+)")
      set(cuda_major ${CMAKE_MATCH_1})
    endif()
  endif()
endif()

set(TENSORTACH_CUDA_KERNELS "")
if(cuda_major)
  message(STATUS "CUDA: ${TENSORTACH_NVCC}")
  file(GLOB TENSORTACH_CUDA_KERNELS CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/cuda/kernels/*.cu")
elseif(cuda_wish STREQUAL "ON")
  message(FATAL_ERROR "TENSORTACH_CUDA is ON, but ${cuda_obstacle}")
else()
  message(STATUS "CUDA: not built, because ${cuda_obstacle}")
endif()

# Line tables let compute-sanitizer and Nsight name the source.
set(nvcc_flags -std=c++17 -fatbin -Xfatbin=-compress-all $<$<BOOL:${TENSORTACH_BUILD_TESTS}>:-lineinfo>
  $<$<BOOL:${TENSORTACH_WERROR}>:-Werror=all-warnings>
  -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=sm_90
  -gencode=arch=compute_80,code=compute_80
  "-I${PROJECT_SOURCE_DIR}/csrc" "-I${PROJECT_SOURCE_DIR}/csrc/include")
set(TENSORTACH_CUDA_FAT_BINARIES "")
set(embedded "")
set(image_rows "")
foreach(kernel_file ${TENSORTACH_CUDA_KERNELS})
  get_filename_component(name "${kernel_file}" NAME_WE)
  set(fat_binary "${PROJECT_BINARY_DIR}/cuda/${name}.fatbin")
  add_custom_command(OUTPUT "${fat_binary}"
    COMMAND "${TENSORTACH_NVCC}" ${nvcc_flags} -MD -MF "${fat_binary}.d" -o "${fat_binary}" "${kernel_file}"
    DEPENDS "${kernel_file}" DEPFILE "${fat_binary}.d"
    COMMENT "Building CUDA kernels ${name}.cu" COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND TENSORTACH_CUDA_FAT_BINARIES "${fat_binary}")
  string(APPEND embedded "EMBED(${name}, \"${fat_binary}\")\n")
  string(APPEND image_rows "    {\"${name}\", tach_image_${name}, tach_image_${name}_end},\n")
endforeach()

configure_file("${CMAKE_CURRENT_LIST_DIR}/cuda_images.c.in" "${PROJECT_BINARY_DIR}/cuda/images.c" @ONLY)
set(TENSORTACH_CUDA_IMAGES "${PROJECT_BINARY_DIR}/cuda/images.c")
add_custom_target(tensortach_fat_binaries DEPENDS ${TENSORTACH_CUDA_FAT_BINARIES})
