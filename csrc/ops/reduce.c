/* Reduces over any set of axes, with one pass for each group of adjacent ones. */
#include "kernels/reduce.h"

#include "core/allocator.h"
#include "ops/arguments.h"
#include "profiler/kernel_region.h"

/* Plans a pass over the last group of axes where `shape` still differs from y's, and updates
 * `shape`. */
static void plan_pass(tach_reduce_job *pass, size_t *shape, const tach_tensor *y) {
    pass->outer = pass->length = pass->inner = 1;
    size_t axis = y->rank;
    while (axis > 0 && shape[axis - 1] == y->shape[axis - 1]) pass->inner *= shape[--axis];
    const size_t end = axis;
    for (; axis > 0 && y->shape[axis - 1] == 1; axis--) {
        pass->length *= shape[axis - 1];
        shape[axis - 1] = 1;
    }
    if (end > 0) shape[end - 1] = tach_reduced_length(pass);
    while (axis > 0) pass->outer *= shape[--axis];
}

tach_status tach_reduce(tach_reduction op, const tach_tensor *x, tach_tensor *y) {
    TACH_TRY(tach_reduce_arguments(__func__, op, x, y));
    tach_reduce_job pass = {.op = op, .x = x->values};
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_active_kernels(&kernels));
    TACH_KERNEL_REGION(op == TACH_SUM ? "sum" : "max", x->size,
                       (x->size + y->size) * sizeof(float));

    tach_tensor left = *x;
    float *held = NULL;
    for (bool done = false; !done;) {
        plan_pass(&pass, left.shape, y);
        done = tach_has_shape(y, left.rank, left.shape);
        const size_t lines = pass.outer * tach_reduced_length(&pass);
        pass.y = done ? y->values : tach_allocate_result(lines * pass.inner, sizeof(float));
        if (pass.y) tach_reduce_pieces(kernels, &pass);
        tach_release(held);
        if (!pass.y) return TACH_OUT_OF_MEMORY;
        pass.x = held = pass.y;
    }
    return TACH_OK;
}
