#include "kernels/reduce.h"

#include "core/pool.h"

#define PIECE_COLUMNS ((size_t)256)

typedef struct {
    const tach_elementwise_kernels *kernels;
    const tach_reduce_job *job;
} reduce_task;

static void reduce_some(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const reduce_task *task = argument;
    const tach_reduce_job *job = task->job;
    const size_t pieces = tach_reduced_length(job),
                 across = tach_divide_up(job->inner, PIECE_COLUMNS);
    for (size_t item = first; item < end; item++) {
        const size_t line = item / across, column = item % across * PIECE_COLUMNS;
        const size_t start = line % pieces * TACH_SHORT_SUM;
        const size_t length = tach_min(TACH_SHORT_SUM, job->length - start);
        const float *x = job->x + (line / pieces * job->length + start) * job->inner + column;
        float *y = job->y + line * job->inner + column;
        if (job->inner == 1) {
            *y = task->kernels->reduce_run(job->op, x, length);
        } else {
            task->kernels->reduce_rows(job->op, x, job->inner, length,
                                       tach_min(PIECE_COLUMNS, job->inner - column), y);
        }
    }
}

void tach_reduce_pieces(const tach_kernels *kernels, const tach_reduce_job *job) {
    const size_t work = job->outer * job->length * job->inner * TACH_WORK_PER_VALUE;
    const size_t lines = job->outer * tach_reduced_length(job);
    tach_parallel(tach_threads_for(work), lines * tach_divide_up(job->inner, PIECE_COLUMNS),
                  reduce_some, &(reduce_task){kernels->elementwise, job});
}
