/* The thread pool: whole jobs, the same bits, rest, several callers, fork, and its size. */
#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../csrc/core/os/os.h"
#include "../../csrc/core/pool.h"
#include "support.h"

static void count_items(const void *job, size_t first, size_t end, size_t thread) {
    CHECK(thread < 5);
    CHECK(first > 0 || thread == 0);
    for (size_t i = first; i < end; i++) ((int *)job)[i]++;
}

static void *run_many_jobs(void *unused) {
    for (size_t count = 0; count < 300; count++) {
        int visits[300] = {0};
        tach_parallel(1 + count % 5, count, count_items, visits);
        for (size_t i = 0; i < COUNT(visits); i++) CHECK(visits[i] == (i < count));
    }
    return unused;
}

static void test_each_item_is_done_once_with_several_callers(void) {
    pthread_t callers[3];
    for (size_t i = 0; i < COUNT(callers); i++)
        CHECK(!pthread_create(&callers[i], NULL, run_many_jobs, NULL));
    for (size_t i = 0; i < COUNT(callers); i++) CHECK(!pthread_join(callers[i], NULL));
}

/* Neither item ends before the other has begun, so this returns only if a helper takes part. */
static void meet(const void *job, size_t first, size_t end, size_t thread) {
    (void)first, (void)end, (void)thread;
    CHECK(fegetround() == FE_DOWNWARD);
    atomic_int *arrived = (atomic_int *)job;
    atomic_fetch_add(arrived, 1);
    while (atomic_load(arrived) < 2) usleep(100);
}

static void test_a_helper_works_in_the_callers_rounding_mode(void) {
    atomic_int arrived = 0;
    CHECK(fesetround(FE_DOWNWARD) == 0);
    tach_parallel(2, 2, meet, &arrived);
    CHECK(fesetround(FE_TONEAREST) == 0);
}

static void test_helpers_rest(void) {
    usleep(20000);
    const clock_t before = clock();
    usleep(200000);
    CHECK(clock() - before < CLOCKS_PER_SEC / 20);
}

static void test_a_child_gets_helpers_of_its_own(void) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(60);
        test_a_helper_works_in_the_callers_rounding_mode();
        _exit(0);
    }
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static float *forward_on(int threads, const tach_mlp *mlp, const float *x, size_t rows) {
    CHECK_OK(tach_set_num_threads(threads));
    return new_outputs(mlp, rows, x, rows);
}

/* The three shapes are shared by rows, by columns, and by the columns of a lone row. */
static void test_threads_change_no_bit(tach_precision precision) {
    const size_t cases[][4] = {{37, 70, 10, 2501}, {300, 1100, 130, 29}, {1100, 2100, 130, 1}};
    for (size_t c = 0; c < COUNT(cases); c++) {
        test_layers model = random_layers(cases[c], 2, TACH_GELU, TACH_SOFTMAX);
        const size_t rows = cases[c][3];
        tach_mlp *mlp = NULL;
        CHECK_OK(tach_mlp_create(model.layers, 2, precision, &mlp));
        float *x = random_values(rows * cases[c][0], 1);
        float *alone = forward_on(1, mlp, x, rows), *shared = forward_on(3, mlp, x, rows);
        for (size_t i = 0; i < rows * cases[c][2]; i++) CHECK(alone[i] == shared[i]);
        free(shared);
        free(alone);
        free(x);
        tach_mlp_free(mlp);
        free_layers(&model);
    }
}

static void write_file(const char *path, const char *text) {
    char folder[200];
    for (const char *end = strchr(path, '/'); end; end = strchr(end + 1, '/')) {
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(end - path), path);
        (void)mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void test_cgroup_quotas(void) {
    write_file("cgroup2/proc/self/cgroup", "0::/jobs/ours\n");
    write_file("cgroup2/sys/fs/cgroup/jobs/ours/cpu.max", "max 100000\n");
    write_file("cgroup2/sys/fs/cgroup/jobs/cpu.max", "350000 100000\n");
    CHECK(tach_cpu_quota("cgroup2") == 3);
    write_file("cgroup1/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
    write_file("cgroup1/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write_file("cgroup1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(tach_cpu_quota("cgroup1") == INT_MAX);
    write_file("cgroup1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    CHECK(tach_cpu_quota("cgroup1") == 1);
    write_file("reversed/proc/self/cgroup", "5:cpuset:/\n4:cpuacct,cpu:/job\n");
    write_file("reversed/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    write_file("reversed/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "200000\n");
    CHECK(tach_cpu_quota("reversed") == 2);
    write_file("three/proc/self/cgroup", "4:cpuset,cpu,cpuacct:/\n");
    write_file("three/sys/fs/cgroup/cpuset,cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_file("three/sys/fs/cgroup/cpuset,cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
    CHECK(tach_cpu_quota("three") == 4);
    CHECK(tach_cpu_quota("no such folder") == INT_MAX);
}

/* It must run first, since the variables are read when the kernels are first needed. */
static void test_a_bad_thread_variable_is_an_error(void) {
    const char *bad[] = {"many", "-1", "257", "2.5"}, *isa = NULL;
    for (size_t i = 0; i < COUNT(bad); i++) {
        CHECK(setenv("TENSORTACH_NUM_THREADS", bad[i], 1) == 0);
        CHECK_FAILS(tach_get_isa(&isa), TACH_INVALID_ARGUMENT, "TENSORTACH_NUM_THREADS");
    }
    CHECK(setenv("TENSORTACH_NUM_THREADS", " 2 ", 1) == 0);
    CHECK_OK(tach_get_isa(&isa));
}

int main(void) {
    test_a_bad_thread_variable_is_an_error();
    CHECK(unsetenv("TENSORTACH_NUM_THREADS") == 0 && tach_get_num_threads() == 1);
    CHECK_OK(tach_set_num_threads(5));
    CHECK_FAILS(tach_set_num_threads(-1), TACH_INVALID_ARGUMENT, "-1 threads");
    CHECK(tach_get_num_threads() == 5);
    test_each_item_is_done_once_with_several_callers();
    test_helpers_rest();
    test_a_helper_works_in_the_callers_rounding_mode();
    /* ThreadSanitizer and qemu-user cannot start a thread in a child of a threaded parent. */
    if (!getenv("TENSORTACH_TEST_NO_FORK")) test_a_child_gets_helpers_of_its_own();
    for_each_kernel(test_threads_change_no_bit);
    test_cgroup_quotas();
    return 0;
}
