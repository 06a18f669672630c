/* After set-up, a forward pass allocates nothing, takes no lock, makes no system call and leaves
 * the floating-point mode alone. */
#include <fenv.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

/* The linker sends the library's calls of these through here. */
static size_t forbidden_calls;
#define COUNT_CALLS(type, name, parameters, arguments)                                             \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        forbidden_calls++;                                                                         \
        return __real_##name arguments;                                                            \
    }
// NOLINTBEGIN: the linker chooses these names
COUNT_CALLS(void *, malloc, (size_t bytes), (bytes))
COUNT_CALLS(void *, calloc, (size_t count, size_t size), (count, size))
COUNT_CALLS(int, posix_memalign, (void **out, size_t unit, size_t bytes), (out, unit, bytes))
COUNT_CALLS(int, pthread_mutex_lock, (pthread_mutex_t * mutex), (mutex))
// NOLINTEND

/* From here on the kernel kills this process at any system call but exit. */
static int forbid_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    const struct sock_fprog filter = {COUNT(rules), rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

static int run_confined(const tach_mlp *mlp, tach_workspace *ws, const float *x, float *y) {
    CHECK(fesetround(FE_UPWARD) == 0);
    if (forbid_system_calls() != 0) return SKIPPED;
    const size_t calls = forbidden_calls, allocations = tach_allocation_count();
    for (size_t i = 0; i < 10000; i++) {
        CHECK_OK(tach_mlp_forward(mlp, ws, x, i % 100 ? 1 : 100, y));
    }
    CHECK(forbidden_calls == calls && tach_allocation_count() == allocations);
    volatile float tiny = 0x1p-140f;
    CHECK(tiny * 0.5f == 0x1p-141f && tiny > 0 && 1.0f + tiny > 1.0f);
    return 0;
}

static void test_forward(tach_precision precision) {
    enum { ROWS = 100 };
    const size_t calls = forbidden_calls;
    tach_mlp *mlp = sample_mlp(precision);
    tach_workspace *ws = NULL;
    CHECK_OK(tach_workspace_create(mlp, 1, &ws));
    CHECK(forbidden_calls > calls);
    float *x = random_values((size_t)ROWS * SAMPLE_INPUTS, 1);
    float y[ROWS * SAMPLE_OUTPUTS];

    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) syscall(SYS_exit_group, run_confined(mlp, ws, x, y));
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    free(x);
    tach_workspace_free(ws);
    tach_mlp_free(mlp);
    if (WEXITSTATUS(status) == SKIPPED) {
        puts("this system has no seccomp");
        exit(SKIPPED);
    }
    CHECK(WEXITSTATUS(status) == 0);
}

int main(void) {
    for_each_kernel(test_forward);
    return 0;
}
