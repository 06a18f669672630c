# Installs the headers, both libraries, the CMake package and the pkg-config file. The installed
# tree may be moved. In a wheel it lies inside the Python package.
if(SKBUILD)
  set(CMAKE_INSTALL_INCLUDEDIR tensortach/include)
  set(CMAKE_INSTALL_LIBDIR tensortach/lib)
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/csrc/include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tensortach tensortach_shared EXPORT tensortach-targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensortach)
install(EXPORT tensortach-targets NAMESPACE tensortach:: DESTINATION ${package_dir})
write_basic_package_version_file(tensortach-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES
  ${CMAKE_CURRENT_LIST_DIR}/tensortach-config.cmake
  ${PROJECT_BINARY_DIR}/tensortach-config-version.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/tensortach.pc.in tensortach.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensortach.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
