/* Regions agree with the system's clock, whichever clock source Linux names, and a known region
 * takes no lock. */
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

/* What the library finds in any file that it opens; NULL for no such file. */
static const char *clock_source;
static bool hides_clock_source;
static size_t clock_calls, lock_calls;

// NOLINTBEGIN: the linker chooses these names
FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode) {
    if (!hides_clock_source) return __real_fopen(path, mode);
    return clock_source ? fmemopen((void *)clock_source, strlen(clock_source), "r") : NULL;
}

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    clock_calls++;
    return __real_clock_gettime(clock, now);
}

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex) {
    lock_calls++;
    return __real_pthread_mutex_lock(mutex);
}
// NOLINTEND

static double now_s(void) {
    struct timespec now;
    CHECK(__real_clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void time_a_sleep(void) {
    tach_profiler *profiler = NULL;
    CHECK_OK(tach_profiler_create(10, &profiler));
    CHECK_OK(tach_profiler_record(profiler, "sleep", 0));
    CHECK(lock_calls > 0);
    clock_calls = lock_calls = 0;

    const double before = now_s();
    CHECK_OK(tach_profiler_begin(profiler, "sleep"));
    const double inside = now_s();
    CHECK(usleep(30000) == 0);
    const double least = now_s() - inside;
    CHECK_OK(tach_profiler_end(profiler));
    const double most = now_s() - before;

    tach_region_stats stats;
    CHECK_OK(tach_profiler_get(profiler, "sleep", &stats));
    CHECK(stats.total_s > 0.999 * least && stats.total_s < 1.001 * most);
    CHECK(lock_calls == 0 && (!hides_clock_source || clock_calls == 2));
    tach_profiler_free(profiler);
}

/* In a child, since a process chooses its clock once. */
static void time_a_sleep_with(const char *source) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        hides_clock_source = true;
        clock_source = source;
        time_a_sleep();
        _exit(0);
    }
    int status = 1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    time_a_sleep_with("hpet\n");
    time_a_sleep_with(NULL);
    time_a_sleep();
    return 0;
}
