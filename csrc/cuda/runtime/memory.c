#include "cuda/runtime/memory.h"

#include <stdatomic.h>
#include <stdint.h>

static atomic_size_t in_use, peak;

static tach_cu_address address_of(const void *pointer) { return (uintptr_t)pointer; }

static void add_use(size_t bytes) {
    const size_t now = atomic_fetch_add(&in_use, bytes) + bytes;
    size_t most = atomic_load(&peak);
    while (now > most && !atomic_compare_exchange_weak(&peak, &most, now)) {
    }
}

size_t tach_cuda_memory_in_use(void) { return atomic_load(&in_use); }
size_t tach_cuda_memory_peak(void) { return atomic_load(&peak); }
size_t tach_cuda_reset_memory_peak(void) { return atomic_exchange(&peak, atomic_load(&in_use)); }

tach_status tach_cuda_trim_pool(void) {
    TACH_CUDA_ENTER();
    TACH_TRY(tach_cu_checked("cuCtxSynchronize", tach_cu.cuCtxSynchronize()));
    return TACH_CU(cuMemPoolTrimTo, tach_gpu.pool, 0);
}

static tach_status out_of_memory(size_t bytes) {
    return TACH_FAIL(TACH_OUT_OF_MEMORY,
                     "the GPU is out of memory: %zu bytes were asked for, and tensortach holds %zu",
                     bytes, tach_cuda_memory_in_use());
}

tach_status tach_cuda_allocate(size_t bytes, tach_cuda_stream stream, tach_cuda_buffer *out) {
    if (!out) return TACH_FAIL(TACH_INVALID_ARGUMENT, "out is NULL");
    *out = (tach_cuda_buffer){0};
    TACH_CUDA_ENTER();
    if (!bytes) return TACH_OK;
    if (bytes > PTRDIFF_MAX) return out_of_memory(bytes);
    tach_cu_address address = 0;
    tach_status status = TACH_CU(cuMemAllocFromPoolAsync, &address, bytes, tach_gpu.pool, stream);
    if (status == TACH_OUT_OF_MEMORY) {
        /* Frees that are still queued may make room. */
        TACH_TRY(tach_cuda_trim_pool());
        status = TACH_CU(cuMemAllocFromPoolAsync, &address, bytes, tach_gpu.pool, stream);
    }
    if (status != TACH_OK) return status == TACH_OUT_OF_MEMORY ? out_of_memory(bytes) : status;
    add_use(bytes);
    *out = (tach_cuda_buffer){(void *)(uintptr_t)address, bytes}; // NOLINT(*-no-int-to-ptr)
    return TACH_OK;
}

tach_status tach_cuda_allocate_items(size_t count, size_t size, tach_cuda_stream stream,
                                     tach_cuda_buffer *out) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) bytes = SIZE_MAX;
    return tach_cuda_allocate(bytes, stream, out);
}

static tach_cu_address take(tach_cuda_buffer *buffer) {
    const tach_cu_address address = address_of(buffer->data);
    atomic_fetch_sub(&in_use, buffer->bytes);
    *buffer = (tach_cuda_buffer){0};
    return address;
}

tach_status tach_cuda_free(tach_cuda_buffer *buffer, tach_cuda_stream stream) {
    if (!buffer || !buffer->data) return TACH_OK;
    const tach_cu_address address = take(buffer);
    TACH_CUDA_ENTER();
    return TACH_CU(cuMemFreeAsync, address, stream);
}

void tach_cuda_discard(tach_cuda_buffer *buffer, tach_cuda_stream stream) {
    if (!buffer->data) return;
    const tach_cu_address address = take(buffer);
    __attribute__((cleanup(tach_cuda_leave))) bool pushed = false;
    /* It fails only where the context is lost, which the next call reports. */
    if (tach_cuda_enter(&pushed) == TACH_OK) (void)tach_cu.cuMemFreeAsync(address, stream);
}

typedef struct {
    unsigned memory_type; /* 0 for ordinary host memory, which CUDA does not know */
    int device;
} place;

static tach_status locate(const void *pointer, place *found) {
    unsigned attributes[] = {TACH_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                             TACH_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    *found = (place){0};
    void *values[] = {&found->memory_type, &found->device};
    return TACH_CU(cuPointerGetAttributes, 2, attributes, values, address_of(pointer));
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
    if (!device || !host) return TACH_FAIL(TACH_INVALID_ARGUMENT, "an end of the copy is NULL");
    place source;
    TACH_TRY(locate(host, &source));
    TACH_TRY(TACH_CU(cuMemcpyHtoDAsync, address_of(device), host, bytes, stream));
    /* The driver stages ordinary memory at once, but reads page-locked memory, such as a batch of
     * PyTorch's DataLoader, only when the stream gets there. */
    return source.memory_type ? TACH_CU(cuStreamSynchronize, stream) : TACH_OK;
}

tach_status tach_cuda_download(void *host, const void *device, size_t bytes,
                               tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    if (!bytes) return TACH_OK;
    if (!device || !host) return TACH_FAIL(TACH_INVALID_ARGUMENT, "an end of the copy is NULL");
    TACH_TRY(TACH_CU(cuMemcpyDtoHAsync, host, address_of(device), bytes, stream));
    return TACH_CU(cuStreamSynchronize, stream);
}

tach_status tach_cuda_copy(void *to, const void *from, size_t bytes, tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    if (!bytes) return TACH_OK;
    return TACH_CU(cuMemcpyDtoDAsync, address_of(to), address_of(from), bytes, stream);
}

tach_status tach_cuda_zero(void *device, size_t bytes, tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    return bytes ? TACH_CU(cuMemsetD8Async, address_of(device), 0, bytes, stream) : TACH_OK;
}
