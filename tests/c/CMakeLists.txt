find_package(Threads REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "^.*/test_(.*)\\.c$" "\\1" name ${source})
  add_executable(test_${name} ${source} support.c)
  target_link_libraries(test_${name} PRIVATE tensortach::tensortach Threads::Threads m)
  target_compile_definitions(test_${name} PRIVATE _DEFAULT_SOURCE)
  target_compile_options(test_${name} PRIVATE ${TENSORTACH_WARNINGS})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()

target_link_options(test_real_time PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=posix_memalign,--wrap=pthread_mutex_lock)
