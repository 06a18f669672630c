/* The tensor struct, and the checks that the operations share. */
#ifndef TACH_OPS_TENSOR_H
#define TACH_OPS_TENSOR_H

#include <stdbool.h>

#include "core/error.h"
#include "kernels/activations.h"
#include "kernels/table.h"
#include "tensortach/ops.h"

struct tach_tensor {
    float *values;
    size_t rank;
    size_t size;
    bool row_major;
    size_t shape[TACH_MAX_RANK];
    size_t strides[TACH_MAX_RANK];
};

/* These make views on the stack. They cast away const, since an operation writes only its outputs.
 * Unused axes are left unset, since clearing them takes as long as a small operation. */
static inline tach_tensor tach_matrix_view(const float *values, size_t rows, size_t columns) {
    tach_tensor view;
    view.values = (float *)values;
    view.rank = 2;
    view.size = rows * columns;
    view.row_major = true;
    view.shape[0] = rows;
    view.shape[1] = view.strides[0] = columns;
    view.strides[1] = 1;
    return view;
}

static inline tach_tensor tach_vector_view(const float *values, size_t size) {
    tach_tensor view = tach_matrix_view(values, size, 1);
    view.rank = 1;
    return view;
}

/* The transpose of a row-major matrix of `rows` and `columns`. */
static inline tach_tensor tach_transposed_view(const float *values, size_t rows, size_t columns) {
    tach_tensor view = tach_matrix_view(values, columns, rows);
    view.row_major = false;
    view.strides[0] = 1;
    view.strides[1] = columns;
    return view;
}

/* The length of the last axis; 1 at rank 0. */
static inline size_t tach_width(const tach_tensor *t) {
    return t->rank ? t->shape[t->rank - 1] : 1;
}

typedef struct {
    char text[TACH_MAX_RANK * 22 + 3];
} tach_shape_text;

/* Formats a shape, as in "(2, 3)". */
tach_shape_text tach_describe(size_t rank, const size_t *shape);
#define TACH_SHAPE_OF(tensor) (tach_describe((tensor)->rank, (tensor)->shape).text)

/* On failure, each macro returns from the calling operation with a message that names it and the
 * argument. */
#define TACH_CALLER __func__
#define TACH_REQUIRE(condition, format, ...)                                                       \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return TACH_FAIL(TACH_INVALID_ARGUMENT, "%s: " format, TACH_CALLER, __VA_ARGS__);      \
    } while (0)
#define TACH_NEED(pointer) TACH_REQUIRE(pointer, "%s is NULL", #pointer)
#define TACH_NEED_ROW_MAJOR(tensor)                                                                \
    do {                                                                                           \
        TACH_NEED(tensor);                                                                         \
        TACH_REQUIRE((tensor)->row_major, "%s must be row-major, without gaps", #tensor);          \
    } while (0)
#define TACH_NEED_RANK(tensor, wanted)                                                             \
    TACH_REQUIRE((tensor)->rank == (wanted), "%s has shape %s, but needs %d axes", #tensor,        \
                 TACH_SHAPE_OF(tensor), wanted)
#define TACH_NEED_SHAPE_OF(tensor, wanted_rank, wanted_shape)                                      \
    TACH_REQUIRE(tach_has_shape(tensor, wanted_rank, wanted_shape),                                \
                 "%s has shape %s, but needs %s", #tensor, TACH_SHAPE_OF(tensor),                  \
                 tach_describe(wanted_rank, wanted_shape).text)
/* These require a row-major tensor with the shape of `other`, or with the given lengths. */
#define TACH_NEED_LIKE(tensor, other)                                                              \
    do {                                                                                           \
        TACH_NEED_ROW_MAJOR(tensor);                                                               \
        TACH_NEED_SHAPE_OF(tensor, (other)->rank, (other)->shape);                                 \
    } while (0)
#define TACH_NEED_LENGTHS(tensor, ...)                                                             \
    do {                                                                                           \
        const size_t lengths_[] = {__VA_ARGS__};                                                   \
        TACH_NEED_ROW_MAJOR(tensor);                                                               \
        TACH_NEED_SHAPE_OF(tensor, sizeof lengths_ / sizeof(size_t), lengths_);                    \
    } while (0)
#define TACH_NEED_APART(output, input)                                                             \
    TACH_REQUIRE(!tach_overlap(output, input), "%s shares memory with %s", #output, #input)
#define TACH_NEED_ACTIVATION(activation)                                                           \
    TACH_REQUIRE((unsigned)(activation) < TACH_ACTIVATION_COUNT, "unknown activation %d",          \
                 (int)(activation))

static inline bool tach_has_shape(const tach_tensor *tensor, size_t rank, const size_t *shape) {
    if (tensor->rank != rank) return false;
    for (size_t i = 0; i < rank; i++) {
        if (tensor->shape[i] != shape[i]) return false;
    }
    return true;
}

/* Whether the two tensors' address ranges overlap. */
bool tach_overlap(const tach_tensor *a, const tach_tensor *b);

/* Computes the strides that broadcast `tensor`, without its last `own_axes` axes, to the `rank`
 * axes of `shape`. Returns false if it cannot be broadcast. */
bool tach_broadcast_strides(const tach_tensor *tensor, size_t own_axes, size_t rank,
                            const size_t *shape, size_t *strides);

/* Merges adjacent axes that are contiguous in all `count` tensors, and drops axes of length 1. It
 * rewrites their strides, and returns the rank of `merged`, which is at least 1. */
size_t tach_merge_axes(size_t rank, const size_t *shape, size_t count,
                       size_t (*strides)[TACH_MAX_RANK], size_t *merged);

/* Returns the offset of item `index`, counting in row-major order over `shape`. */
static inline size_t tach_offset_of(size_t index, size_t rank, const size_t *shape,
                                    const size_t *strides) {
    size_t offset = 0;
    for (size_t axis = rank; axis-- > 0 && index > 0; index /= shape[axis]) {
        offset += index % shape[axis] * strides[axis];
    }
    return offset;
}

/* The first of `count` ids outside [0, limit), or NULL. */
const int64_t *tach_first_outside(const int64_t *ids, size_t count, size_t limit);

#endif
