/* Reductions over any axes. Each pass reduces one run of adjacent axes. */
#include "cuda/ops/reduce.h"

#include "cuda/kernels/reduce.h"
#include "cuda/ops/operands.h"
#include "cuda/ops/rows.h"

tach_status tach_cuda_reduce_axis(tach_reduction op, const float *x, size_t outer, size_t length,
                                  size_t inner, float *y, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("reduce", "tach_reduce_pass");
    const unsigned across = tach_cuda_team_for(inner, 32);
    const unsigned along = tach_cuda_team_for(length / 8, TACH_REDUCE_THREADS / across);
    const size_t pieces = tach_max(1, tach_divide_up(length, (size_t)along * TACH_REDUCE_RUN));
    TACH_CUDA_SCRATCH(float, partial, pieces > 1 ? outer * pieces * inner : 0, stream);
    const tach_reduce_parameters pass = {op,    along,  across, x,     pieces > 1 ? partial : y,
                                         outer, length, inner,  pieces};
    const size_t teams = outer * pieces * tach_divide_up(inner, across);
    const tach_cuda_grid grid = {tach_divide_up(teams, TACH_REDUCE_THREADS / (along * across)),
                                 TACH_REDUCE_THREADS, TACH_REDUCE_THREADS * sizeof(float)};
    TACH_TRY(tach_cuda_launch(&kernel, grid, &pass, stream));
    return pieces > 1 ? tach_cuda_reduce_axis(op, partial, outer, pieces, inner, y, stream)
                      : TACH_OK;
}

/* x has y's lengths from axis `end` on, and those of `shape` before it. */
static tach_status reduce_before(tach_reduction op, const float *x, const size_t *shape, size_t end,
                                 const tach_tensor *y, tach_cuda_stream stream) {
    while (end > 0 && shape[end - 1] == y->shape[end - 1]) end--;
    size_t start = end, outer = 1, length = 1, inner = 1;
    while (start > 0 && y->shape[start - 1] == 1) length *= shape[--start];
    for (size_t axis = end; axis < y->rank; axis++) inner *= y->shape[axis];
    bool is_last = true;
    for (size_t axis = 0; axis < start; axis++) {
        outer *= shape[axis];
        is_last = is_last && shape[axis] == y->shape[axis];
    }
    if (is_last) return tach_cuda_reduce_axis(op, x, outer, length, inner, y->values, stream);
    TACH_CUDA_SCRATCH(float, rest, outer *inner, stream);
    TACH_TRY(tach_cuda_reduce_axis(op, x, outer, length, inner, rest, stream));
    return reduce_before(op, rest, shape, start, y, stream);
}

tach_status tach_cuda_reduce(tach_reduction op, const tach_tensor *x, tach_tensor *y,
                             tach_cuda_stream stream) {
    TACH_TRY(tach_reduce_arguments(__func__, op, x, y));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(x);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION(op == TACH_SUM ? "sum" : "max", x->size, (x->size + y->size) * sizeof(float),
                     stream);
    return reduce_before(op, x->values, x->shape, x->rank, y, stream);
}
