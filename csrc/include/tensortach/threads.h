/* The threads that large forward passes, training and tensor operations share.
 *
 * Results do not depend on their number. They start at the first job that is large enough, sleep
 * while there is none, and start anew in a child after `fork`. While they serve one caller, other
 * callers work alone. */
#ifndef TENSORTACH_THREADS_H
#define TENSORTACH_THREADS_H

#include "tensortach/status.h"

/* `n` counts the caller: 1 to 256, or 0 for as many as this process's affinity and cgroup quota
 * allow. Until this is called it is TENSORTACH_NUM_THREADS, or 1 if that is no such number.
 * Call it before creating workspaces, which hold room for each thread. */
TACH_API tach_status tach_set_num_threads(int n);

TACH_API int tach_get_num_threads(void);

#endif
