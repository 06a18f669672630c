/* Tensors held twice, so that an operation on the GPU can be checked against the CPU's. */
#ifndef TACH_TESTS_GPU_TWINS_H
#define TACH_TESTS_GPU_TWINS_H

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/runtime/device.h"
#include "support.h"
#include "tensortach/cuda_ops.h"

enum { GUARD_VALUES = 4, MOST_HELD = 64 };

/* The whole block is compared: the gaps between strides, and NaN guards on both sides. */
typedef struct {
    tach_tensor *cpu, *gpu;
    float *values; /* the CPU's */
    size_t lead, block_values;
    tach_cuda_buffer block;
} twin;

/* Not the default one, so that work queued on the wrong stream shows. */
static tach_cuda_stream stream;
/* The guard before the next tensors: 4 keeps their alignment, and 1 spoils it. */
static size_t lead_values = GUARD_VALUES;
static twin twins[MOST_HELD];
static tach_cuda_buffer uploads[MOST_HELD];
static size_t twin_count, upload_count;

static inline tach_status create_stream(void) {
    TACH_CUDA_ENTER();
    return TACH_CU(cuStreamCreate, &stream, TACH_CU_STREAM_NON_BLOCKING);
}

static inline void *uploaded(const void *host, size_t bytes) {
    CHECK(upload_count < MOST_HELD);
    tach_cuda_buffer *buffer = &uploads[upload_count++];
    CHECK_OK(tach_cuda_allocate(bytes ? bytes : 1, stream, buffer));
    CHECK_OK(tach_cuda_upload(buffer->data, host, bytes, stream));
    return buffer->data;
}

/* After a change to the CPU's values. */
static inline twin *synced(twin *t) {
    CHECK_OK(tach_cuda_upload(t->block.data, t->values - t->lead, t->block.bytes, stream));
    return t;
}

/* With values in [-2, 2). */
static inline twin *strided_twin(size_t rank, const size_t *shape, const size_t *strides) {
    CHECK(twin_count < MOST_HELD);
    size_t size = 1, span = 1;
    for (size_t axis = rank; axis-- > 0; size *= shape[axis]) {
        span += (shape[axis] - 1) * (strides ? strides[axis] : size);
    }
    if (!size) span = 0;
    twin *t = &twins[twin_count++];
    t->lead = lead_values;
    t->block_values = t->lead + span + GUARD_VALUES;
    float *block = random_values(t->block_values, 2);
    for (size_t i = 0; i < t->block_values; i++) {
        if (i < t->lead || i >= t->lead + span) block[i] = NAN;
    }
    t->values = block + t->lead;
    CHECK_OK(tach_cuda_allocate(t->block_values * sizeof(float), stream, &t->block));
    CHECK_OK(tach_tensor_view(t->values, rank, shape, strides, &t->cpu));
    CHECK_OK(tach_tensor_view((float *)t->block.data + t->lead, rank, shape, strides, &t->gpu));
    return synced(t);
}

#define LIST(...) ((const size_t[]){__VA_ARGS__})
#define TWIN(...) strided_twin(COUNT(LIST(__VA_ARGS__)), LIST(__VA_ARGS__), NULL)
#define STRIDED(shape, strides) strided_twin(COUNT(shape), shape, strides)

static inline twin *twin_like(const twin *t) {
    return strided_twin(tach_tensor_rank(t->cpu), tach_tensor_shape(t->cpu), NULL);
}

/* The GPU's whole block, for `free`. */
static inline float *downloaded(const twin *t) {
    float *block = malloc(t->block.bytes);
    CHECK(block);
    CHECK_OK(tach_cuda_download(block, t->block.data, t->block.bytes, stream));
    return block;
}

/* The tolerance is relative, and absolute below 1. */
static inline bool is_close(double got, double wanted, double tolerance) {
    if (isnan(wanted)) return isnan(got);
    return got == wanted ||
           (isfinite(wanted) && fabs(got - wanted) <= tolerance * fmax(1, fabs(wanted)));
}

static inline bool twins_agree(const twin *t, double tolerance) {
    float *got = downloaded(t);
    const float *wanted = t->values - t->lead;
    size_t i = 0;
    /* A NaN that the GPU works out has other bits than a guard. */
    for (; i < t->block_values && is_close(got[i], wanted[i], tolerance); i++) {
        const bool guards = i < t->lead || i >= t->block_values - GUARD_VALUES;
        if (guards && memcmp((const char *)&got[i], (const char *)&wanted[i], sizeof(float)) != 0)
            break;
    }
    if (i < t->block_values) {
        (void)fprintf(stderr, "value %td of %zu is %.9g, not %.9g\n", (ptrdiff_t)(i - t->lead),
                      tach_tensor_size(t->cpu), got[i], wanted[i]);
    }
    free(got);
    return i == t->block_values;
}

/* Frees all of the above, and checks that the operations hold nothing. */
static inline void release_twins(void) {
    while (twin_count) {
        twin *t = &twins[--twin_count];
        tach_tensor_free(t->cpu);
        tach_tensor_free(t->gpu);
        free(t->values - t->lead);
        CHECK_OK(tach_cuda_free(&t->block, stream));
    }
    while (upload_count) CHECK_OK(tach_cuda_free(&uploads[--upload_count], stream));
    CHECK_OK(tach_cuda_synchronize(stream));
    CHECK(tach_cuda_memory_in_use() == 0);
}

/* Sets `pointer` to one of the emulator's controls, or to NULL on a real GPU. */
#define FIND_CONTROL(pointer, library, name) find_control((void *)&(pointer), library, name)

static inline void find_control(void *pointer, const char *library, const char *name) {
    void *loaded = dlopen(library, RTLD_NOW);
    void *function = loaded ? dlsym(loaded, name) : NULL;
    memcpy(pointer, (const void *)&function, sizeof function);
}

static long (*call_count)(const char *function);
static void (*fail_call)(const char *function, long nth_from_now, unsigned failure);

static inline void start_gpu_tests(void) {
    CHECK_OK(create_stream());
    FIND_CONTROL(call_count, "libcuda.so.1", "emulator_call_count");
    FIND_CONTROL(fail_call, "libcuda.so.1", "emulator_fail_call");
}

#endif
