#include "ops/tensor.h"

#include <stdio.h>
#include <string.h>

#include "core/allocator.h"

/* More than any machine holds, yet small enough that byte counts cannot overflow. */
#define MAX_VALUES ((size_t)1 << 56)

static tach_status lay_out(size_t rank, const size_t *shape, const size_t *strides,
                           tach_tensor *tensor) {
    if (rank > TACH_MAX_RANK) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "a tensor has at most %d axes, not %zu",
                         TACH_MAX_RANK, rank);
    }
    if (rank > 0 && !shape) return TACH_FAIL(TACH_INVALID_ARGUMENT, "a tensor's shape is NULL");
    *tensor = (tach_tensor){.rank = rank, .size = 1, .row_major = true};
    size_t room = 1; /* the size, counting empty axes as 1 */
    for (size_t axis = rank; axis-- > 0;) {
        const size_t length = tach_max(shape[axis], 1);
        /* The stride of an axis of length 1 is never used, so it is set to the row-major one. */
        const size_t stride = strides && length > 1 ? strides[axis] : room;
        if (length > MAX_VALUES / tach_max(room, stride)) {
            return TACH_FAIL(TACH_INVALID_ARGUMENT,
                             "no memory holds a tensor of shape %s with its strides",
                             tach_describe(rank, shape).text);
        }
        tensor->shape[axis] = shape[axis];
        tensor->strides[axis] = stride;
        tensor->row_major = tensor->row_major && stride == room;
        tensor->size *= shape[axis];
        room *= length;
    }
    if (tensor->size == 0) tensor->row_major = true;
    return TACH_OK;
}

/* If `values` is NULL, they are allocated in the same block, after the struct. */
static tach_status allocate(const tach_tensor *layout, float *values, tach_tensor **out) {
    const size_t header_bytes = tach_round_up(sizeof *layout, TACH_CACHE_LINE);
    const size_t value_bytes = values ? 0 : layout->size * sizeof(float);
    tach_tensor *tensor = tach_allocate(1, header_bytes + value_bytes);
    if (!tensor) return TACH_OUT_OF_MEMORY;
    *tensor = *layout;
    tensor->values = values ? values : memset((char *)tensor + header_bytes, 0, value_bytes);
    *out = tensor;
    return TACH_OK;
}

tach_status tach_tensor_create(size_t rank, const size_t *shape, tach_tensor **out) {
    TACH_NEED(out);
    *out = NULL;
    tach_tensor layout;
    TACH_TRY(lay_out(rank, shape, NULL, &layout));
    return allocate(&layout, NULL, out);
}

tach_status tach_tensor_view(float *values, size_t rank, const size_t *shape, const size_t *strides,
                             tach_tensor **out) {
    TACH_NEED(out);
    *out = NULL;
    TACH_NEED(values);
    tach_tensor layout;
    TACH_TRY(lay_out(rank, shape, strides, &layout));
    return allocate(&layout, values, out);
}

void tach_tensor_free(tach_tensor *tensor) { tach_release(tensor); }

float *tach_tensor_values(const tach_tensor *tensor) { return tensor ? tensor->values : NULL; }

size_t tach_tensor_rank(const tach_tensor *tensor) { return tensor ? tensor->rank : 0; }

const size_t *tach_tensor_shape(const tach_tensor *tensor) { return tensor ? tensor->shape : NULL; }

size_t tach_tensor_size(const tach_tensor *tensor) { return tensor ? tensor->size : 0; }

tach_shape_text tach_describe(size_t rank, const size_t *shape) {
    tach_shape_text described = {"("};
    size_t used = 1;
    for (size_t i = 0; i < rank; i++) {
        used += (size_t)snprintf(described.text + used, sizeof described.text - used, "%s%zu",
                                 i ? ", " : "", shape[i]);
    }
    described.text[used] = ')';
    return described;
}

static uintptr_t end_of(const tach_tensor *tensor) {
    size_t last = 0;
    for (size_t i = 0; i < tensor->rank; i++) last += (tensor->shape[i] - 1) * tensor->strides[i];
    return (uintptr_t)(tensor->values + last + 1);
}

bool tach_overlap(const tach_tensor *a, const tach_tensor *b) {
    return a->size && b->size && (uintptr_t)a->values < end_of(b) &&
           (uintptr_t)b->values < end_of(a);
}

bool tach_broadcast_strides(const tach_tensor *tensor, size_t own_axes, size_t rank,
                            const size_t *shape, size_t *strides) {
    if (tensor->rank > rank + own_axes) return false;
    const size_t missing = rank + own_axes - tensor->rank;
    for (size_t i = 0; i < rank; i++) {
        const size_t length = i < missing ? 1 : tensor->shape[i - missing];
        if (length != 1 && length != shape[i]) return false;
        strides[i] = length == 1 ? 0 : tensor->strides[i - missing];
    }
    return true;
}

size_t tach_merge_axes(size_t rank, const size_t *shape, size_t count,
                       size_t (*strides)[TACH_MAX_RANK], size_t *merged) {
    size_t kept = 0;
    for (size_t axis = 0; axis < rank; axis++) {
        const size_t length = shape[axis];
        if (length == 1) continue;
        bool follows = kept > 0;
        for (size_t i = 0; follows && i < count; i++) {
            follows = strides[i][kept - 1] == strides[i][axis] * length;
        }
        if (!follows) merged[kept++] = 1;
        merged[kept - 1] *= length;
        for (size_t i = 0; i < count; i++) strides[i][kept - 1] = strides[i][axis];
    }
    if (kept > 0) return kept;
    merged[0] = 1;
    for (size_t i = 0; i < count; i++) strides[i][0] = 0;
    return 1;
}

const int64_t *tach_first_outside(const int64_t *ids, size_t count, size_t limit) {
    for (size_t i = 0; i < count; i++) {
        if ((uint64_t)ids[i] >= limit) return ids + i;
    }
    return NULL;
}
