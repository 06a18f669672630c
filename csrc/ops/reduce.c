/* Reductions over any axes, as passes that each shorten one. */
#include "core/allocator.h"
#include "core/pool.h"
#include "ops/arguments.h"
#include "profiler/kernel_region.h"

#define PIECE_COLUMNS ((size_t)256)

/* (outer, length, inner) to (outer, pieces, inner): each piece of the axis becomes one value. */
typedef struct {
    const tach_kernels *kernels;
    tach_reduction op;
    const float *x;
    float *y;
    size_t outer;
    size_t length;
    size_t inner;
} reduce_pass;

static size_t pieces_of(const reduce_pass *pass) {
    return tach_max(1, tach_divide_up(pass->length, TACH_SHORT_SUM));
}

static void reduce_pieces(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const reduce_pass *pass = argument;
    const tach_elementwise_kernels *kernels = pass->kernels->elementwise;
    const size_t pieces = pieces_of(pass), across = tach_divide_up(pass->inner, PIECE_COLUMNS);
    for (size_t item = first; item < end; item++) {
        const size_t line = item / across, column = item % across * PIECE_COLUMNS;
        const size_t start = line % pieces * TACH_SHORT_SUM;
        const size_t length = tach_min(TACH_SHORT_SUM, pass->length - start);
        const float *x = pass->x + (line / pieces * pass->length + start) * pass->inner + column;
        float *y = pass->y + line * pass->inner + column;
        if (pass->inner == 1) {
            *y = kernels->reduce_run(pass->op, x, length);
        } else {
            kernels->reduce_rows(pass->op, x, pass->inner, length,
                                 tach_min(PIECE_COLUMNS, pass->inner - column), y);
        }
    }
}

/* Takes the last run of axes where `shape` is not yet y's, and updates `shape` for that pass. */
static void plan_pass(reduce_pass *pass, size_t *shape, const tach_tensor *y) {
    pass->outer = pass->length = pass->inner = 1;
    size_t axis = y->rank;
    while (axis > 0 && shape[axis - 1] == y->shape[axis - 1]) pass->inner *= shape[--axis];
    const size_t end = axis;
    for (; axis > 0 && y->shape[axis - 1] == 1; axis--) {
        pass->length *= shape[axis - 1];
        shape[axis - 1] = 1;
    }
    if (end > 0) shape[end - 1] = pieces_of(pass);
    while (axis > 0) pass->outer *= shape[--axis];
}

tach_status tach_reduce(tach_reduction op, const tach_tensor *x, tach_tensor *y) {
    TACH_TRY(tach_reduce_arguments(__func__, op, x, y));
    reduce_pass pass = {.op = op, .x = x->values};
    TACH_TRY(tach_active_kernels(&pass.kernels));
    TACH_KERNEL_REGION(op == TACH_SUM ? "sum" : "max", x->size,
                       (x->size + y->size) * sizeof(float));

    tach_tensor left = *x;
    float *held = NULL;
    for (bool done = false; !done;) {
        plan_pass(&pass, left.shape, y);
        done = tach_has_shape(y, left.rank, left.shape);
        const size_t lines = pass.outer * pieces_of(&pass);
        pass.y = done ? y->values : tach_allocate_result(lines * pass.inner, sizeof(float));
        if (pass.y) {
            const size_t work = pass.outer * pass.length * pass.inner * TACH_WORK_PER_VALUE;
            tach_parallel(tach_threads_for(work), lines * tach_divide_up(pass.inner, PIECE_COLUMNS),
                          reduce_pieces, &pass);
        }
        tach_release(held);
        if (!pass.y) return TACH_OUT_OF_MEMORY;
        pass.x = held = pass.y;
    }
    return TACH_OK;
}
