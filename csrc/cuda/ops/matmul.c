/* Matrix products of tensors: alone, in batches, and as a linear layer. */
#include "cuda/ops/activations.h"
#include "cuda/ops/map.h"
#include "cuda/ops/operands.h"
#include "cuda/product/product.h"

/* Describes the tensor as a batch of matrices over y's leading axes, and returns whether cuBLASLt
 * can take that layout. */
static bool as_matrices(const tach_tensor *tensor, const tach_tensor *y,
                        tach_cuda_matrix *matrices) {
    const size_t rank = tensor->rank;
    size_t strides[1][TACH_MAX_RANK], merged[TACH_MAX_RANK];
    (void)tach_broadcast_strides(tensor, 2, y->rank - 2, y->shape, strides[0]);
    const bool evenly_spaced = tach_merge_axes(y->rank - 2, y->shape, 1, strides, merged) == 1;
    *matrices = (tach_cuda_matrix){tensor->values, tensor->strides[rank - 2],
                                   tensor->strides[rank - 1], strides[0][0]};
    const tach_cuda_order order =
        tach_cuda_order_of(matrices, tensor->shape[rank - 2], tensor->shape[rank - 1]);
    return !tensor->size || (evenly_spaced && order != TACH_SCATTERED);
}

/* Describes the tensor likewise, after a row-major copy into `room` if its layout needs one. */
static tach_status arrange(const tach_tensor *tensor, const tach_tensor *y, tach_cuda_scratch *room,
                           tach_cuda_matrix *matrices) {
    if (as_matrices(tensor, y, matrices)) return TACH_OK;
    /* Matrices that the whole batch shares are copied once. */
    const size_t rank = tensor->rank;
    const bool shared = tensor->size == tensor->shape[rank - 2] * tensor->shape[rank - 1];
    tach_tensor copy = {.rank = y->rank, .size = 1, .row_major = true};
    for (size_t axis = y->rank; axis-- > 0;) {
        const size_t from_end = y->rank - axis;
        copy.shape[axis] = from_end <= 2 ? tensor->shape[rank - from_end]
                           : shared      ? 1
                                         : y->shape[axis];
        copy.strides[axis] = copy.size;
        if (__builtin_mul_overflow(copy.size, copy.shape[axis], &copy.size)) copy.size = SIZE_MAX;
    }
    TACH_TRY(tach_cuda_allocate_items(copy.size, sizeof(float), room->stream, &room->buffer));
    copy.values = room->buffer.data;
    (void)as_matrices(&copy, y, matrices);
    return tach_cuda_map((tach_map_function){.kind = TACH_MAP_COPY}, tensor, NULL, &copy,
                         room->stream);
}

/* The caller fills in the epilogue of `product`, and this fills in the rest. */
static tach_status multiply(tach_cuda_product product, const tach_tensor *a, const tach_tensor *b,
                            const tach_tensor *y, tach_cuda_stream stream) {
    if (!y->size) return TACH_OK;
    __attribute__((cleanup(tach_cuda_leave_scratch))) tach_cuda_scratch a_room = {.stream = stream};
    __attribute__((cleanup(tach_cuda_leave_scratch))) tach_cuda_scratch b_room = {.stream = stream};
    TACH_TRY(arrange(a, y, &a_room, &product.a));
    TACH_TRY(arrange(b, y, &b_room, &product.b));
    product.rows = y->shape[y->rank - 2];
    product.columns = product.y_stride = tach_width(y);
    product.depth = tach_width(a);
    product.batch = y->size / (product.rows * product.columns);
    product.y = y->values;
    /* A batch times one matrix is a single tall product, if the batch's rows are evenly spaced. */
    if (!product.b.batch_stride && product.a.batch_stride == product.rows * product.a.row_stride) {
        tach_cuda_product tall = product;
        tall.rows *= tall.batch;
        tall.batch = 1;
        if (tach_cuda_order_of(&tall.a, tall.rows, tall.depth) != TACH_SCATTERED) product = tall;
    }
    return tach_cuda_multiply(&product, stream);
}

static tach_status matmul(const char *caller, const tach_tensor *a, const tach_tensor *b,
                          tach_tensor *y, bool adds, tach_cuda_stream stream) {
    size_t unused[2][TACH_MAX_RANK];
    TACH_TRY(tach_matmul_arguments(caller, a, b, y, unused));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(a);
    TACH_NEED_ON_GPU(b);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION("matmul", 2 * y->size * tach_width(a),
                     (a->size + b->size + y->size) * sizeof(float), stream);
    return multiply((tach_cuda_product){.residual = adds ? y->values : NULL}, a, b, y, stream);
}

tach_status tach_cuda_matmul(const tach_tensor *a, const tach_tensor *b, tach_tensor *y,
                             tach_cuda_stream stream) {
    return matmul(__func__, a, b, y, false, stream);
}

tach_status tach_cuda_matmul_add(const tach_tensor *a, const tach_tensor *b, tach_tensor *y,
                                 tach_cuda_stream stream) {
    return matmul(__func__, a, b, y, true, stream);
}

tach_status tach_cuda_linear(const tach_tensor *x, const tach_tensor *weight,
                             const tach_tensor *bias, tach_activation activation,
                             const tach_tensor *residual, tach_tensor *y, tach_cuda_stream stream) {
    TACH_TRY(tach_linear_arguments(__func__, x, weight, bias, activation, residual, y));
    TACH_TRY(tach_cuda_check_activation(activation));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(x);
    TACH_NEED_ON_GPU(weight);
    TACH_NEED_ON_GPU(bias);
    TACH_NEED_ON_GPU(residual);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION("linear", 2 * x->size * tach_width(y),
                     (x->size + y->size + weight->size) * sizeof(float), stream);
    tach_tensor transposed =
        tach_transposed_view(weight->values, weight->shape[0], weight->shape[1]);
    transposed.strides[0] = weight->strides[1];
    transposed.strides[1] = weight->strides[0];
    const tach_cuda_product epilogue = {.bias = tach_tensor_values(bias),
                                        .activation = activation,
                                        .residual = tach_tensor_values(residual)};
    return multiply(epilogue, x, &transposed, y, stream);
}
