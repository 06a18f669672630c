#include "cuda/sharing/fence.h"

#include "cuda/runtime/cleanup.h"

/* If no event can be recorded, this waits for the stream instead. */
static void place(tach_cuda_fence *fence) {
    fence->is_placed = true;
    if (TACH_CU_DEFERRING(cuEventCreate, &fence->event, TACH_CU_EVENT_DISABLE_TIMING)) {
        if (TACH_CU_DEFERRING(cuEventRecord, fence->event, NULL)) return;
        TACH_CU_DEFERRING(cuEventDestroy, fence->event);
    }
    fence->event = NULL;
    TACH_CU_DEFERRING(cuStreamSynchronize, NULL);
}

tach_cuda_fence tach_cuda_fence_create(void) {
    tach_cuda_fence fence = {0};
    TACH_CUDA_CLEANUP(cleanup);
    if (cleanup.status == TACH_OK && !tach_cuda_capture_blocks_default_stream()) place(&fence);
    return fence;
}

bool tach_cuda_fence_passed(tach_cuda_fence *fence) {
    TACH_CUDA_CLEANUP(cleanup);
    if (cleanup.status != TACH_OK) return true;
    if (!fence->is_placed) {
        if (tach_cuda_capture_blocks_default_stream()) return false;
        place(fence);
    }
    const tach_cu_result result = fence->event ? tach_cu.cuEventQuery(fence->event) : 0;
    if (result == TACH_CUDA_ERROR_NOT_READY) return false;
    tach_cuda_defer_error("cuEventQuery", result);
    return true;
}

void tach_cuda_fence_finish(tach_cuda_fence fence) {
    TACH_CUDA_CLEANUP(cleanup);
    if (cleanup.status != TACH_OK) return;
    if (!fence.is_placed) place(&fence);
    if (!fence.event) return;
    TACH_CU_DEFERRING(cuEventSynchronize, fence.event);
    TACH_CU_DEFERRING(cuEventDestroy, fence.event);
}

tach_status tach_cuda_hand_over(tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    tach_cu_event event = NULL;
    TACH_TRY(TACH_CU(cuEventCreate, &event, TACH_CU_EVENT_DISABLE_TIMING));
    tach_status status = TACH_CU(cuEventRecord, event, NULL);
    if (status == TACH_OK) status = TACH_CU(cuStreamWaitEvent, stream, event, 0);
    /* The driver keeps the event until the wait is over. */
    TACH_CU_DEFERRING(cuEventDestroy, event);
    return status;
}

void tach_cuda_wait_for_all(void) {
    TACH_CUDA_CLEANUP(cleanup);
    if (cleanup.status == TACH_OK)
        tach_cuda_defer_error("cuCtxSynchronize", tach_cu.cuCtxSynchronize());
}
