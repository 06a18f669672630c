/* Copies to, from and within the GPU, and the check of where a pointer points. */
#include <stdint.h>

#include "cuda/runtime/memory.h"

typedef struct {
    unsigned memory_type; /* 0 for ordinary host memory, which CUDA does not know */
    int device;
} place;

static tach_status locate(const void *pointer, place *found) {
    unsigned attributes[] = {TACH_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                             TACH_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    *found = (place){0};
    void *values[] = {&found->memory_type, &found->device};
    return TACH_CU(cuPointerGetAttributes, 2, attributes, values, tach_cuda_address(pointer));
}

tach_status tach_cuda_check_pointer(const void *pointer, const char *what) {
    if (!pointer) return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s is NULL", what);
    TACH_CUDA_ENTER();
    place found;
    TACH_TRY(locate(pointer, &found));
    if (!found.memory_type) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s is in host memory, not on the GPU", what);
    }
    if (found.device == 0) return TACH_OK;
    return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s is on GPU %d, and tensortach uses GPU 0", what,
                     found.device);
}

tach_status tach_cuda_upload(void *device, const void *host, size_t bytes,
                             tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    if (!bytes) return TACH_OK;
    if (!device || !host)
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "the source or the destination of the copy is NULL");
    place source;
    TACH_TRY(locate(host, &source));
    TACH_TRY(TACH_CU(cuMemcpyHtoDAsync, tach_cuda_address(device), host, bytes, stream));
    /* The driver stages ordinary memory at once, but reads page-locked memory, such as a batch of
     * PyTorch's DataLoader, only when the stream gets there. */
    return source.memory_type ? tach_cuda_synchronize(stream) : TACH_OK;
}

tach_status tach_cuda_download(void *host, const void *device, size_t bytes,
                               tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    if (!bytes) return TACH_OK;
    if (!device || !host)
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "the source or the destination of the copy is NULL");
    TACH_TRY(TACH_CU(cuMemcpyDtoHAsync, host, tach_cuda_address(device), bytes, stream));
    return tach_cuda_synchronize(stream);
}

tach_status tach_cuda_copy(void *to, const void *from, size_t bytes, tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    if (!bytes) return TACH_OK;
    return TACH_CU(cuMemcpyDtoDAsync, tach_cuda_address(to), tach_cuda_address(from), bytes,
                   stream);
}

tach_status tach_cuda_zero(void *device, size_t bytes, tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    return bytes ? TACH_CU(cuMemsetD8Async, tach_cuda_address(device), 0, bytes, stream) : TACH_OK;
}
