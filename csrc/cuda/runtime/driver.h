/* The part of NVIDIA's driver API that we use. It is declared here and loaded at run time, so the
 * library builds without the toolkit and starts without the driver. tests/gpu/driver_abi.c checks
 * these declarations against cuda.h. */
#ifndef TACH_CUDA_DRIVER_H
#define TACH_CUDA_DRIVER_H

#include "core/error.h"
#include "tensortach/cuda.h"

typedef unsigned tach_cu_result;
typedef unsigned long long tach_cu_address;
typedef struct CUctx_st *tach_cu_context;
typedef struct CUevent_st *tach_cu_event;
typedef struct CUfunc_st *tach_cu_function;
typedef struct CUmod_st *tach_cu_module;
typedef struct CUmemPoolHandle_st *tach_cu_pool;

/* The struct below has the layout of CUmemPoolProps, and is passed as one. */
struct CUmemPoolProps_st;
typedef struct {
    unsigned allocation_type, handle_types, location_type;
    int device;
    void *zeros[9];
} tach_cu_pool_properties;

#define TACH_CU_CONSTANTS(X)                                                                       \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                     \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                   \
    X(CU_EVENT_DEFAULT, 0)                                                                         \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                          \
    X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)                                                        \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                                            \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                                              \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_STREAM_NON_BLOCKING, 1)

/* Each function's name, the suffix that cuda.h gives its symbol, and its parameters. A file that
 * reads the suffixes defines TACH_CU_TOOLKIT as the toolkit's version: CUDA 13 moved on to a symbol
 * that drivers before 12.8 lack. */
// clang-format off
#define TACH_CU_FUNCTIONS(X)                                                                       \
    X(cuInit, "", (unsigned))                                                                      \
    X(cuDriverGetVersion, "", (int *))                                                             \
    X(cuGetErrorString, "", (tach_cu_result, const char **))                                       \
    X(cuDeviceGet, "", (int *, int))                                                               \
    X(cuDeviceGetAttribute, "", (int *, unsigned, int))                                            \
    X(cuDevicePrimaryCtxRetain, "", (tach_cu_context *, int))                                      \
    X(cuCtxGetCurrent, "", (tach_cu_context *))                                                    \
    X(cuCtxSetCurrent, "", (tach_cu_context))                                                      \
    X(cuCtxPushCurrent, "_v2", (tach_cu_context))                                                  \
    X(cuCtxPopCurrent, "_v2", (tach_cu_context *))                                                 \
    X(cuCtxSynchronize, "", (void))                                                                \
    X(cuModuleLoadData, "", (tach_cu_module *, const void *))                                      \
    X(cuModuleGetFunction, "", (tach_cu_function *, tach_cu_module, const char *))                 \
    X(cuFuncSetAttribute, "", (tach_cu_function, unsigned, int))                                   \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "", (int *, tach_cu_function, int, size_t))     \
    X(cuLaunchKernel, "", (tach_cu_function, unsigned, unsigned, unsigned, unsigned, unsigned,     \
                           unsigned, unsigned, tach_cuda_stream, void **, void **))                \
    X(cuMemPoolCreate, "", (tach_cu_pool *, const struct CUmemPoolProps_st *))                     \
    X(cuMemPoolSetAttribute, "", (tach_cu_pool, unsigned, void *))                                 \
    X(cuMemPoolTrimTo, "", (tach_cu_pool, size_t))                                                 \
    X(cuMemAllocFromPoolAsync, "", (tach_cu_address *, size_t, tach_cu_pool, tach_cuda_stream))    \
    X(cuMemFreeAsync, "", (tach_cu_address, tach_cuda_stream))                                     \
    X(cuMemcpyHtoDAsync, "_v2", (tach_cu_address, const void *, size_t, tach_cuda_stream))         \
    X(cuMemcpyDtoHAsync, "_v2", (void *, tach_cu_address, size_t, tach_cuda_stream))               \
    X(cuMemcpyDtoDAsync, "_v2", (tach_cu_address, tach_cu_address, size_t, tach_cuda_stream))      \
    X(cuMemsetD8Async, "", (tach_cu_address, unsigned char, size_t, tach_cuda_stream))             \
    X(cuPointerGetAttributes, "", (unsigned, unsigned *, void **, tach_cu_address))                \
    X(cuStreamCreate, "", (tach_cuda_stream *, unsigned))                                          \
    X(cuStreamDestroy, "_v2", (tach_cuda_stream))                                                  \
    X(cuStreamIsCapturing, "", (tach_cuda_stream, unsigned *))                                     \
    X(cuStreamSynchronize, "", (tach_cuda_stream))                                                 \
    X(cuStreamWaitEvent, "", (tach_cuda_stream, tach_cu_event, unsigned))                          \
    X(cuThreadExchangeStreamCaptureMode, "", (unsigned *))                                         \
    X(cuEventCreate, "", (tach_cu_event *, unsigned))                                              \
    X(cuEventDestroy, "_v2", (tach_cu_event))                                                      \
    X(cuEventRecord, "", (tach_cu_event, tach_cuda_stream))                                        \
    X(cuEventQuery, "", (tach_cu_event))                                                           \
    X(cuEventSynchronize, "", (tach_cu_event))                                                     \
    X(cuEventElapsedTime, TACH_CU_TOOLKIT >= 13000 ? "_v2" : "",                                   \
      (float *, tach_cu_event, tach_cu_event))
// clang-format on

#define TACH_CU_CONSTANT_(name, value) TACH_##name = (value),
enum { TACH_CU_CONSTANTS(TACH_CU_CONSTANT_) };

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define TACH_CU_POINTER_(name, suffix, parameters) tach_cu_result(*name) parameters;
typedef struct {
    TACH_CU_FUNCTIONS(TACH_CU_POINTER_)
} tach_cu_functions;

/* Usable within TACH_CUDA_ENTER (device.h). */
extern tach_cu_functions tach_cu;

tach_status tach_cu_load(void);

/* Sets the message for a call that failed, and gives its status. */
__attribute__((cold)) tach_status tach_cu_failure(const char *what, tach_cu_result result);

static inline tach_status tach_cu_checked(const char *what, tach_cu_result result) {
    if (!result) return TACH_OK;
    /* Spelled out, so that analysers see that this is never TACH_OK. */
    return tach_cu_failure(what, result) == TACH_OUT_OF_MEMORY ? TACH_OUT_OF_MEMORY
                                                               : TACH_DEVICE_ERROR;
}

/* A checked call, as a tach_status: TACH_TRY(TACH_CU(cuEventRecord, event, stream)). */
#define TACH_CU(name, ...) tach_cu_checked(#name, tach_cu.name(__VA_ARGS__))

#endif
