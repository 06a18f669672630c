/* Checks that refuse memory which a kernel could not use. Every public operation makes them after
 * the CPU's checks and TACH_CUDA_ENTER. */
#ifndef TACH_CUDA_OPS_OPERANDS_H
#define TACH_CUDA_OPS_OPERANDS_H

#include "cuda/runtime/launch.h"
#include "cuda/runtime/memory.h"
#include "cuda/runtime/region.h"
#include "ops/arguments.h"
#include "tensortach/cuda_ops.h"

static inline tach_status tach_cuda_check_array(const void *items, size_t count, size_t item_bytes,
                                                const char *what) {
    if (!count) return TACH_OK;
    if ((uintptr_t)items % item_bytes) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s is not aligned to %zu bytes", what, item_bytes);
    }
    return tach_cuda_check_pointer(items, what);
}

/* An optional tensor may be NULL. */
static inline tach_status tach_cuda_check_tensor(const tach_tensor *tensor, const char *what) {
    return tensor ? tach_cuda_check_array(tensor->values, tensor->size, sizeof(float), what)
                  : TACH_OK;
}

#define TACH_NEED_ON_GPU(tensor) TACH_TRY(tach_cuda_check_tensor(tensor, #tensor))
#define TACH_NEED_ARRAY_ON_GPU(items, count)                                                       \
    TACH_TRY(tach_cuda_check_array(items, count, sizeof *(items), #items))

#endif
