#include "cuda/sharing/fence.h"

#include "cuda/runtime/device.h"

static tach_status record(tach_cuda_fence *out) {
    TACH_CUDA_ENTER();
    tach_cu_event event = NULL;
    TACH_TRY(TACH_CU(cuEventCreate, &event, TACH_CU_EVENT_DISABLE_TIMING));
    const tach_status status = TACH_CU(cuEventRecord, event, NULL);
    if (status == TACH_OK) {
        *out = event;
    } else {
        (void)tach_cu.cuEventDestroy(event);
    }
    return status;
}

/* What follows runs in destructors. A wait fails only where the context is lost, which the next
 * call reports. */

tach_cuda_fence tach_cuda_fence_create(void) {
    tach_cuda_fence fence = NULL;
    if (record(&fence) != TACH_OK) (void)tach_cuda_synchronize(NULL);
    return fence;
}

bool tach_cuda_fence_passed(tach_cuda_fence fence) {
    __attribute__((cleanup(tach_cuda_leave))) bool pushed = false;
    if (!fence || tach_cuda_enter(&pushed) != TACH_OK) return true;
    return tach_cu.cuEventQuery(fence) != TACH_CUDA_ERROR_NOT_READY;
}

void tach_cuda_fence_finish(tach_cuda_fence fence) {
    __attribute__((cleanup(tach_cuda_leave))) bool pushed = false;
    if (!fence || tach_cuda_enter(&pushed) != TACH_OK) return;
    (void)tach_cu.cuEventSynchronize(fence);
    (void)tach_cu.cuEventDestroy(fence);
}

tach_status tach_cuda_hand_over(tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    tach_cuda_fence fence = NULL;
    TACH_TRY(record(&fence));
    const tach_status status = TACH_CU(cuStreamWaitEvent, stream, fence, 0);
    /* The driver keeps the event until the wait is over. */
    (void)tach_cu.cuEventDestroy(fence);
    return status;
}

tach_status tach_cuda_wait_for_all(void) {
    TACH_CUDA_ENTER();
    return tach_cu_checked("cuCtxSynchronize", tach_cu.cuCtxSynchronize());
}
