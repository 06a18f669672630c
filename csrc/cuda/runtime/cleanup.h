/* Driver calls in destructors and other clean-up code.
 *
 * Such code has no caller to report to, so its first error is kept until the next wait for the GPU.
 * It may also run at any moment, as Python's garbage collector does, so it must not disturb a CUDA
 * graph that the program is capturing. */
#ifndef TACH_CUDA_CLEANUP_H
#define TACH_CUDA_CLEANUP_H

#include "cuda/runtime/device.h"

/* Keeps a failure for tach_cuda_after_wait, and returns whether the call succeeded. `function` must
 * be a string literal. */
bool tach_cuda_defer_error(const char *function, tach_cu_result result);
#define TACH_CU_DEFERRING(name, ...) tach_cuda_defer_error(#name, tach_cu.name(__VA_ARGS__))

/* Returns the wait's own error, or else the deferred one, and forgets the deferred one. */
tach_status tach_cuda_after_wait(tach_status wait);

typedef struct {
    tach_status status; /* an error if the GPU cannot be used, as after a fork */
    bool pushed_context, is_relaxed;
    unsigned previous_mode;
} tach_cuda_cleanup;

tach_cuda_cleanup tach_cuda_begin_cleanup(void);
void tach_cuda_end_cleanup(tach_cuda_cleanup *cleanup);

/* To the end of the block, makes our context current and puts the thread in the relaxed capture
 * mode. In the default mode, a free or an event query fails during any capture, and ends it. */
// NOLINTBEGIN(bugprone-macro-parentheses): a declaration
#define TACH_CUDA_CLEANUP(name)                                                                    \
    __attribute__((cleanup(tach_cuda_end_cleanup), unused)) tach_cuda_cleanup name =               \
        tach_cuda_begin_cleanup()
// NOLINTEND(bugprone-macro-parentheses)

/* Whether a blocking stream is being captured. Any work on the legacy default stream would end that
 * capture, whatever the thread's mode. */
bool tach_cuda_capture_blocks_default_stream(void);

#endif
