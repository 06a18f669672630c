find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
target_link_libraries(_core PRIVATE tensortach::tensortach)
target_include_directories(_core PRIVATE ../csrc)
target_compile_options(_core PRIVATE ${TENSORTACH_WARNINGS})
# Keeps the library's symbols private, so its calls are direct and cannot meet another copy.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _core LIBRARY DESTINATION tensortach/backend)
