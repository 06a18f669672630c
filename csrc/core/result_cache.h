/* An allocator for large, short-lived blocks that keeps freed ones for reuse.
 *
 * Faulting in fresh pages takes longer than most tensor operations do, and malloc returns large
 * blocks to the system. The blocks here are mapped directly, so the host's malloc never sees them
 * and its thresholds stay as they are.
 *
 * The cache holds 64 MiB. It grows, up to 256 MiB, only when memory that it had to evict is needed
 * again, as in each step of a large training loop. */
#ifndef TACH_CORE_RESULT_CACHE_H
#define TACH_CORE_RESULT_CACHE_H

#include "tensortach/memory.h"

#ifdef __SANITIZE_ADDRESS__
/* AddressSanitizer checks only what comes from malloc. */
#define TACH_SMALLEST_CACHED_RESULT ((size_t)-1)
#else
#define TACH_SMALLEST_CACHED_RESULT ((size_t)64 << 10)
#endif

/* Its blocks are aligned to a page, whatever alignment is asked for. */
extern const tach_allocator tach_result_cache;

/* Returns all cached blocks to the system. */
void tach_empty_result_cache(void);

#endif
