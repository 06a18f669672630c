#ifndef TACH_CORE_ALLOCATOR_H
#define TACH_CORE_ALLOCATOR_H

#include <stddef.h>

/* Allocates `count` items of `size` bytes, uninitialized and aligned to a cache line. On failure it
 * sets the thread's error message and returns NULL. */
void *tach_allocate(size_t count, size_t size);

/* The same, for a result or scratch memory that will soon be freed. Large blocks are reused through
 * result_cache.h. */
void *tach_allocate_result(size_t count, size_t size);

/* Frees a block from either function. NULL is allowed. */
void tach_release(void *block);

#endif
