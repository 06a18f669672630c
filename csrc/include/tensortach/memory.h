/* Memory accounting and custom allocators. All of the library's memory goes through one allocator.
 *
 * The default one keeps up to 256 MiB of freed scratch memory from the tensor operations for reuse.
 * The counters below leave that out. */
#ifndef TENSORTACH_MEMORY_H
#define TENSORTACH_MEMORY_H

#include <stddef.h>

#include "tensortach/status.h"

typedef struct tach_allocator {
    /* Returns NULL on failure. `alignment` is a power of two that divides `bytes`. */
    void *(*allocate)(void *context, size_t bytes, size_t alignment);
    void (*release)(void *context, void *block, size_t bytes);
    void *context;
} tach_allocator;

/* Allocates all later blocks with a copy of `allocator`. NULL restores the default. Each block is
 * returned to the allocator that it came from. No other thread may be in the library during this
 * call. */
TACH_API tach_status tach_set_allocator(const tach_allocator *allocator);

/* The bytes held now, and the number of blocks ever allocated, over all threads. */
TACH_API size_t tach_memory_in_use(void);
TACH_API size_t tach_allocation_count(void);

/* The most bytes held at once since the last reset. The reset returns the peak before it. */
TACH_API size_t tach_memory_peak(void);
TACH_API size_t tach_reset_memory_peak(void);

#endif
