add_library(emulated_kernels OBJECT ${TENSORTACH_CUDA_KERNELS} self_checks.cu)
set_source_files_properties(${TENSORTACH_CUDA_KERNELS} self_checks.cu PROPERTIES LANGUAGE CXX)
target_include_directories(emulated_kernels BEFORE PRIVATE include)
target_compile_options(emulated_kernels PRIVATE -iquote "${CMAKE_CURRENT_SOURCE_DIR}"
  -x c++ -O1 -Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing -fno-exceptions
  -fsanitize=thread,alignment --param=tsan-instrument-func-entry-exit=0)
# nvcc fuses products into sums, and so does this where the CPU can.
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"fma\"); }" TENSORTACH_HOST_FMA)
target_compile_options(emulated_kernels PRIVATE -ffp-contract=fast -fexpensive-optimizations
  $<$<BOOL:${TENSORTACH_HOST_FMA}>:-mfma>)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(emulated_driver SHARED ${sources} "${TENSORTACH_CUDA_IMAGES}"
  $<TARGET_OBJECTS:emulated_kernels>)
add_dependencies(emulated_driver tensortach_fat_binaries)
set_source_files_properties("${TENSORTACH_CUDA_IMAGES}" PROPERTIES
  OBJECT_DEPENDS "${TENSORTACH_CUDA_FAT_BINARIES}")
# A fortified longjmp refuses to change stacks.
target_compile_options(emulated_driver PRIVATE -O2 -U_FORTIFY_SOURCE ${TENSORTACH_WARNINGS})
target_link_options(emulated_driver PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY "${emulator_folder}")

add_subdirectory(cublaslt)
