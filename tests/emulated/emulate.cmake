# Makes a build on x86-64 whose AVX-512 and NEON kernels run anywhere, through SIMDe.
# Pass this file as CMAKE_PROJECT_tensortach_INCLUDE, and SIMDe's folder as SIMDE_INCLUDE.
set(emulation ${CMAKE_CURRENT_LIST_DIR})

function(emulate_isas)
  set(csrc ${PROJECT_SOURCE_DIR}/csrc)
  file(GLOB avx512 ${csrc}/kernels/avx512/*.c)
  file(GLOB neon ${csrc}/kernels/neon/*.c)
  target_sources(tensortach_objects PRIVATE ${neon} ${emulation}/cpu.c)
  target_compile_definitions(tensortach_objects PRIVATE TACH_WITH_NEON)
  set_source_files_properties(${csrc}/core/cpu.c TARGET_DIRECTORY tensortach_objects
    PROPERTIES HEADER_FILE_ONLY ON)
  # Not unrolled, since emulated tiles would take minutes to compile.
  set_source_files_properties(${avx512} ${neon} TARGET_DIRECTORY tensortach_objects PROPERTIES
    COMPILE_OPTIONS "-O1;-w;-Wno-psabi;-DTACH_UNROLL=;-I${emulation};-I${SIMDE_INCLUDE}")
  set_source_files_properties(${csrc}/kernels/neon/dot.c TARGET_DIRECTORY tensortach_objects
    PROPERTIES COMPILE_DEFINITIONS __ARM_FEATURE_DOTPROD)
endfunction()

cmake_language(DEFER CALL emulate_isas)
