/* After set-up, an MLP's or a graph's run allocates nothing, takes no lock, makes no system call
 * and leaves the floating-point mode alone. */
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

#include "sample_graphs.h"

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

static int run_confined(void (*work)(const void *), const void *context) {
    CHECK(fesetround(FE_UPWARD) == 0);
    if (forbid_system_calls() != 0) return SKIPPED;
    const size_t calls = forbidden_calls, allocations = tach_allocation_count();
    work(context);
    CHECK(forbidden_calls == calls && tach_allocation_count() == allocations);
    volatile float tiny = 0x1p-140f;
    CHECK(tiny * 0.5f == 0x1p-141f && tiny > 0 && 1.0f + tiny > 1.0f);
    return 0;
}

/* Gives 0, or SKIPPED where the system has no seccomp. */
static int run_in_child(void (*work)(const void *), const void *context) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) syscall(SYS_exit_group, run_confined(work, context));
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    CHECK(WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == SKIPPED);
    return WEXITSTATUS(status);
}

static int exit_status;

enum { ROWS = 100 };

typedef struct {
    tach_mlp *mlp;
    tach_workspace *ws;
    float *x;
} mlp_work;

static void run_mlp(const void *context) {
    const mlp_work *work = context;
    float y[ROWS * SAMPLE_OUTPUTS];
    for (size_t i = 0; i < 10000; i++)
        CHECK_OK(tach_mlp_forward(work->mlp, work->ws, work->x, i % 100 ? 1 : ROWS, y));
}

static void test_mlp(tach_precision precision) {
    const size_t calls = forbidden_calls;
    mlp_work work = {sample_mlp(precision), NULL, random_values((size_t)ROWS * SAMPLE_INPUTS, 1)};
    CHECK_OK(tach_workspace_create(work.mlp, 1, &work.ws));
    CHECK(forbidden_calls > calls);
    exit_status |= run_in_child(run_mlp, &work);
    free(work.x);
    tach_workspace_free(work.ws);
    tach_mlp_free(work.mlp);
}

/* The batch is longer than a stage's block of rows. */
static const size_t maxima[] = {53, 5};

typedef struct {
    tach_graph *graph;
    tach_session *session;
    port_arrays inputs;
    port_arrays outputs;
    port_arrays states;
} graph_work;

static void run_at(const graph_work *work, const size_t *sizes) {
    tach_session_reset(work->session);
    CHECK_OK(run_arrays(work->session, sizes, &work->inputs, &work->outputs));
    if (work->states.count == 0) return;
    CHECK_OK(tach_session_get_state(work->session, sizes, work->states.values));
    CHECK_OK(
        tach_session_set_state(work->session, sizes, (const void *const *)work->states.values));
    for (int step = 0; step < 20; step++)
        CHECK_OK(run_arrays(work->session, sizes, &work->inputs, &work->outputs));
}

static void run_graphs(const void *context) {
    const graph_work *all = context;
    for (const graph_work *work = all; work < all + SAMPLE_COUNT; work++) {
        for (size_t batch = 0; batch <= maxima[0]; batch += batch < 13 ? 1 : 20) {
            for (size_t length = 0; length <= maxima[1]; length++)
                run_at(work, (size_t[]){batch, length});
        }
        CHECK_FAILS(run_arrays(work->session, (size_t[]){1, 6}, &work->inputs, &work->outputs),
                    TACH_INVALID_ARGUMENT, "up to 5");
    }
}

static void test_graphs(tach_precision precision) {
    static graph_work all[SAMPLE_COUNT];
    for (size_t i = 0; i < SAMPLE_COUNT; i++) {
        tach_graph *graph = sample_graph(i, 32, precision);
        all[i] = (graph_work){graph, NULL, new_arrays(graph, TACH_INPUT, maxima, true),
                              new_arrays(graph, TACH_OUTPUT, maxima, true),
                              new_arrays(graph, TACH_STATE, maxima, true)};
        CHECK_OK(tach_session_create(graph, maxima, &all[i].session));
    }
    exit_status |= run_in_child(run_graphs, all);
    for (const graph_work *work = all; work < all + SAMPLE_COUNT; work++) {
        free_arrays(&work->inputs);
        free_arrays(&work->outputs);
        free_arrays(&work->states);
        tach_session_free(work->session);
        tach_graph_free(work->graph);
    }
}

int main(void) {
    for_each_kernel(test_mlp);
    for_each_kernel(test_graphs);
    if (exit_status == SKIPPED) puts("this system has no seccomp");
    return exit_status;
}
