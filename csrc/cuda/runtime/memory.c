/* Allocates GPU memory from the library's pool, frees it, and counts what is in use. */
#include "cuda/runtime/memory.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "core/sizes.h"
#include "cuda/runtime/cleanup.h"

/* Once postponed frees hold this much, an allocation on the default stream first carries them out.
 */
#define MOST_POSTPONED_BYTES ((size_t)64 << 20)
/* Each counts as at least this much, which bounds their number. */
#define LEAST_POSTPONED_BYTES ((size_t)16 << 10)

/* Memory that can be freed only after a wait for the whole GPU. */
typedef struct postponed_free {
    struct postponed_free *next;
    tach_cu_address address;
    size_t bytes;
} postponed_free;

static _Atomic(postponed_free *) postponed;
static atomic_size_t postponed_bytes, in_use, peak;

static void add_use(size_t bytes) {
    const size_t now = atomic_fetch_add(&in_use, bytes) + bytes;
    size_t most = atomic_load(&peak);
    while (now > most && !atomic_compare_exchange_weak(&peak, &most, now)) {
    }
}

size_t tach_cuda_memory_in_use(void) { return atomic_load(&in_use); }
size_t tach_cuda_memory_peak(void) { return atomic_load(&peak); }
size_t tach_cuda_reset_memory_peak(void) { return atomic_exchange(&peak, atomic_load(&in_use)); }

static void push_postponed(postponed_free *entry) {
    entry->next = atomic_load(&postponed);
    while (!atomic_compare_exchange_weak(&postponed, &entry->next, entry)) {
    }
}

static tach_status wait_for_every_stream(void) {
    return tach_cu_checked("cuCtxSynchronize", tach_cu.cuCtxSynchronize());
}

/* The list is taken before the wait, so that the wait covers all of its entries. */
static tach_status finish_postponed_frees(void) {
    postponed_free *entry = atomic_exchange(&postponed, NULL);
    tach_status status = entry ? wait_for_every_stream() : TACH_OK;
    while (entry) {
        postponed_free *next = entry->next;
        if (status == TACH_OK) status = TACH_CU(cuMemFreeAsync, entry->address, NULL);
        if (status == TACH_OK) {
            atomic_fetch_sub(&postponed_bytes, entry->bytes);
            free(entry);
        } else {
            push_postponed(entry);
        }
        entry = next;
    }
    return status;
}

tach_status tach_cuda_trim_pool(void) {
    TACH_CUDA_ENTER();
    TACH_TRY(finish_postponed_frees());
    TACH_TRY(tach_cuda_after_wait(wait_for_every_stream()));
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
    if (!stream && atomic_load(&postponed_bytes) >= MOST_POSTPONED_BYTES)
        TACH_TRY(finish_postponed_frees());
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

/* Empties the caller's buffer, stops counting it, and returns what it held. */
static tach_cuda_buffer take(tach_cuda_buffer *buffer) {
    const tach_cuda_buffer taken = *buffer;
    atomic_fetch_sub(&in_use, taken.bytes);
    *buffer = (tach_cuda_buffer){0};
    return taken;
}

static void postpone(tach_cuda_buffer taken) {
    /* Not from tach_allocate: the entry is no memory of the program's to count as in use. */
    postponed_free *entry = malloc(sizeof *entry);
    if (!entry) {
        tach_cuda_defer_error("postponing a free", TACH_CUDA_ERROR_OUT_OF_MEMORY);
        return;
    }
    *entry = (postponed_free){NULL, tach_cuda_address(taken.data),
                              tach_max(taken.bytes, LEAST_POSTPONED_BYTES)};
    atomic_fetch_add(&postponed_bytes, entry->bytes);
    push_postponed(entry);
}

static tach_cu_result free_or_postpone(tach_cuda_buffer taken, tach_cuda_stream stream) {
    if (stream || !tach_cuda_capture_blocks_default_stream())
        return tach_cu.cuMemFreeAsync(tach_cuda_address(taken.data), stream);
    postpone(taken);
    return 0;
}

tach_status tach_cuda_free(tach_cuda_buffer *buffer, tach_cuda_stream stream) {
    if (!buffer || !buffer->data) return TACH_OK;
    const tach_cuda_buffer taken = take(buffer);
    TACH_CUDA_CLEANUP(cleanup);
    TACH_TRY(cleanup.status);
    return tach_cu_checked("cuMemFreeAsync", free_or_postpone(taken, stream));
}

void tach_cuda_discard(tach_cuda_buffer *buffer, tach_cuda_stream stream) {
    if (!buffer->data) return;
    const tach_cuda_buffer taken = take(buffer);
    TACH_CUDA_CLEANUP(cleanup);
    if (cleanup.status == TACH_OK)
        tach_cuda_defer_error("cuMemFreeAsync", free_or_postpone(taken, stream));
}

void tach_cuda_discard_shared(tach_cuda_buffer *buffer) {
    if (buffer->data) postpone(take(buffer));
}
