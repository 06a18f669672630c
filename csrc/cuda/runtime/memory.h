/* GPU memory within the library. The rest is in tensortach/cuda.h. */
#ifndef TACH_CUDA_MEMORY_H
#define TACH_CUDA_MEMORY_H

#include <stdint.h>

#include "cuda/runtime/device.h"

static inline tach_cu_address tach_cuda_address(const void *pointer) { return (uintptr_t)pointer; }

tach_status tach_cuda_copy(void *to, const void *from, size_t bytes, tach_cuda_stream stream);
tach_status tach_cuda_zero(void *device, size_t bytes, tach_cuda_stream stream);

/* Refuses a caller's pointer that our GPU cannot reach: a kernel that used it would make the
 * context unusable for the whole process. `what` names the argument. */
tach_status tach_cuda_check_pointer(const void *pointer, const char *what);

/* Frees the buffer as tach_cuda_free does, but defers an error, as cleanup.h describes. */
void tach_cuda_discard(tach_cuda_buffer *buffer, tach_cuda_stream stream);

/* Frees a buffer that any stream may still be using. That takes a wait for the whole GPU, which
 * would end a graph capture, so it is postponed until the pool is trimmed or such buffers add up.
 */
void tach_cuda_discard_shared(tach_cuda_buffer *buffer);

typedef struct {
    tach_cuda_buffer buffer;
    tach_cuda_stream stream;
} tach_cuda_scratch;

static inline void tach_cuda_leave_scratch(tach_cuda_scratch *scratch) {
    tach_cuda_discard(&scratch->buffer, scratch->stream);
}

/* Declares `name`, a pointer to memory for the work that this block queues, or returns the failure.
 */
// NOLINTBEGIN(bugprone-macro-parentheses): a declaration
#define TACH_CUDA_SCRATCH(type, name, count, on_stream)                                            \
    __attribute__((cleanup(tach_cuda_leave_scratch))) tach_cuda_scratch name##_scratch = {         \
        .stream = (on_stream)};                                                                    \
    TACH_TRY(tach_cuda_allocate_items(count, sizeof(type), on_stream, &name##_scratch.buffer));    \
    type *const name = name##_scratch.buffer.data
// NOLINTEND(bugprone-macro-parentheses)

tach_status tach_cuda_allocate_items(size_t count, size_t size, tach_cuda_stream stream,
                                     tach_cuda_buffer *out);

#endif
