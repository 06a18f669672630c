/* Order between the legacy default stream and the work of libraries that share memory with us. */
#ifndef TACH_CUDA_FENCE_H
#define TACH_CUDA_FENCE_H

#include "tensortach/cuda.h"

/* A place in the legacy default stream. NULL is one that has been passed. */
typedef struct CUevent_st *tach_cuda_fence;

/* Behind all that is queued now. Where none can be made, it waits for that work instead. */
tach_cuda_fence tach_cuda_fence_create(void);

/* Also true once the context is lost, since nothing runs then. */
bool tach_cuda_fence_passed(tach_cuda_fence fence);

/* Waits until it is passed, and frees it. */
void tach_cuda_fence_finish(tach_cuda_fence fence);

/* Holds back the later work of `stream` until all that we have queued is done. */
tach_status tach_cuda_hand_over(tach_cuda_stream stream);

/* Waits for every stream, whoever made it. */
tach_status tach_cuda_wait_for_all(void);

#endif
