/* Runs the items of a job on the caller and on the pool's threads. */
#ifndef TACH_CORE_POOL_H
#define TACH_CORE_POOL_H

#include <stddef.h>

#include "core/sizes.h"
#include "tensortach/threads.h"

#define TACH_MAX_THREADS 256

/* Processes items [first, end). Concurrent calls have different values of `thread`, and the
 * caller's is 0. */
typedef void tach_task(const void *job, size_t first, size_t end, size_t thread);

/* Work is measured in multiply-adds of a tiled product. Moving one value through memory costs about
 * this many. */
#define TACH_WORK_PER_VALUE ((size_t)8)
/* About 10 us of work. Less than this is not worth handing to another thread. */
#define TACH_WORK_PER_THREAD ((size_t)1 << 20)

static inline size_t tach_threads_for(size_t work) {
    const size_t worthwhile = work / TACH_WORK_PER_THREAD;
    if (TACH_LIKELY(worthwhile < 2)) return 1;
    const size_t allowed = (size_t)tach_get_num_threads();
    return worthwhile < allowed ? worthwhile : allowed;
}

/* Fails if TENSORTACH_NUM_THREADS is set to anything but a thread count. */
tach_status tach_check_thread_variable(void);

void tach_run_on_pool(size_t threads, size_t count, tach_task *task, const void *job);

/* Processes `count` items on at most `threads` threads, and returns when all are done. The caller
 * always does item 0. */
static inline void tach_parallel(size_t threads, size_t count, tach_task *task, const void *job) {
    if (threads > 1 && count > 1) {
        tach_run_on_pool(threads < count ? threads : count, count, task, job);
    } else if (count > 0) {
        task(job, 0, count, 0);
    }
}

#endif
