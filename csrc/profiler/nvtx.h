/* Ranges in the NVTX domain "tensortach". Also valid C++, within extern "C". */
#ifndef TACH_PROFILER_NVTX_H
#define TACH_PROFILER_NVTX_H

#include <stdbool.h>
#include <stdint.h>

/* Returns whether a tool is attached, and loads it on the first call. Call it before the functions
 * below. */
bool tach_nvtx_attach(void);

/* Ranges that nest on one thread. */
void tach_nvtx_push(const char *name);
void tach_nvtx_pop(void);

/* Ranges that may overlap, and may end on another thread. */
uint64_t tach_nvtx_start(const char *name);
void tach_nvtx_end(uint64_t range);

#endif
