add_library(emulated_cublaslt SHARED descriptors.cpp matmul.cpp)
target_include_directories(emulated_cublaslt PRIVATE ..)
target_compile_options(emulated_cublaslt PRIVATE -O2 ${TENSORTACH_WARNINGS})
target_link_libraries(emulated_cublaslt PRIVATE emulated_driver)
target_link_options(emulated_cublaslt PRIVATE LINKER:--no-undefined)
set_target_properties(emulated_cublaslt PROPERTIES OUTPUT_NAME cublasLt SOVERSION 13
  LIBRARY_OUTPUT_DIRECTORY "${emulator_folder}")
