# Defines tensortach::tensortach, the static library, and tensortach::shared.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/tensortach-targets.cmake")
