/* The GPU that the library uses. It is opened at the first use. */
#ifndef TACH_CUDA_DEVICE_H
#define TACH_CUDA_DEVICE_H

#include "cuda/runtime/driver.h"

typedef struct {
    tach_cu_context context;
    tach_cu_pool pool;
    unsigned multiprocessors;
    size_t shared_bytes; /* the most that a block may have: 99 KiB on some cards, 227 on an H100 */
} tach_cuda_device;

/* Usable once tach_cuda_check or TACH_CUDA_ENTER has succeeded. */
extern tach_cuda_device tach_gpu;

tach_status tach_cuda_enter(bool *pushed);
void tach_cuda_leave(const bool *pushed);

/* Makes our context current to the end of the block, or returns why it cannot. A thread that had
 * chosen another device gets it back. Blocks may nest. */
#define TACH_CUDA_ENTER()                                                                          \
    __attribute__((cleanup(tach_cuda_leave))) bool pushed_context_ = false;                        \
    TACH_TRY(tach_cuda_enter(&pushed_context_))

#endif
