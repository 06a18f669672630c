/* Runs the items of a job on the caller and on the pool's threads. */
#ifndef TACH_CORE_POOL_H
#define TACH_CORE_POOL_H

#include <stddef.h>

#include "tensortach/threads.h"

#define TACH_MAX_THREADS 256

/* Does items [first, end). No two calls at once have the same `thread`; the caller's is 0. */
typedef void tach_task(const void *job, size_t first, size_t end, size_t thread);

/* Work is counted in multiply-adds of a tiled product; a value that passes through memory costs
 * about this many. */
#define TACH_WORK_PER_VALUE ((size_t)8)
/* Some 10 us. Less than this for each thread is not worth handing over. */
#define TACH_WORK_PER_THREAD ((size_t)1 << 20)

static inline size_t tach_threads_for(size_t work) {
    const size_t worthwhile = work / TACH_WORK_PER_THREAD;
    if (worthwhile < 2) return 1;
    const size_t allowed = (size_t)tach_get_num_threads();
    return worthwhile < allowed ? worthwhile : allowed;
}

/* Fails if TENSORTACH_NUM_THREADS is set to anything but a thread count. */
tach_status tach_check_thread_variable(void);

void tach_run_on_pool(size_t threads, size_t count, tach_task *task, const void *job);

/* Returns once all `count` items are done, by `threads` at most. Item 0 is the caller's. */
static inline void tach_parallel(size_t threads, size_t count, tach_task *task, const void *job) {
    if (threads > 1 && count > 1) {
        tach_run_on_pool(threads < count ? threads : count, count, task, job);
    } else if (count > 0) {
        task(job, 0, count, 0);
    }
}

#endif
