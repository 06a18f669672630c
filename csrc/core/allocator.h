#ifndef TACH_CORE_ALLOCATOR_H
#define TACH_CORE_ALLOCATOR_H

#include <stddef.h>

/* `count` items of `size` bytes, uninitialized and aligned to a cache line. On failure it sets
 * the thread's message and returns NULL. */
void *tach_allocate(size_t count, size_t size);

/* The same, for an operation's result, which is soon freed and followed by others. */
void *tach_allocate_result(size_t count, size_t size);

/* NULL is allowed. */
void tach_release(void *block);

#endif
