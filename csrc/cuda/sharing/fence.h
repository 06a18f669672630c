/* Orders our work on the legacy default stream with that of libraries that share memory with us. */
#ifndef TACH_CUDA_FENCE_H
#define TACH_CUDA_FENCE_H

#include "tensortach/cuda.h"

/* Marks a point in the legacy default stream. Its functions are safe in destructors: see
 * cuda/runtime/cleanup.h. */
typedef struct {
    bool is_placed;
    struct CUevent_st *event; /* NULL if the GPU is known to have passed the point */
} tach_cuda_fence;

/* Places a fence behind all the work that is queued now. While a graph capture blocks the stream,
 * that is left to the next two functions. */
tach_cuda_fence tach_cuda_fence_create(void);

/* Whether the GPU has passed the fence. That includes a lost context, where nothing runs any more.
 */
bool tach_cuda_fence_passed(tach_cuda_fence *fence);

/* Waits until the GPU has passed the fence, and frees it. */
void tach_cuda_fence_finish(tach_cuda_fence fence);

/* Holds back the later work of `stream` until all that we have queued is done. */
tach_status tach_cuda_hand_over(tach_cuda_stream stream);

/* Waits for every stream, whoever made it, and defers an error. It ends any graph capture. */
void tach_cuda_wait_for_all(void);

#endif
