/* Implements os.h for Linux. */
#define _GNU_SOURCE // NOLINT: for sched_getaffinity
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/os/os.h"

size_t tach_page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

void *tach_map_pages(size_t bytes, bool prefault) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (prefault ? MAP_POPULATE : 0);
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    return start == MAP_FAILED ? NULL : start; // NOLINT(performance-no-int-to-ptr)
}

void tach_unmap_pages(void *start, size_t bytes) { (void)munmap(start, bytes); }

void tach_prefer_huge_pages(void *start, size_t bytes) {
    (void)madvise(start, bytes, MADV_HUGEPAGE);
}

uint64_t tach_system_ns(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

bool tach_system_trusts_tsc(void) {
    FILE *file = fopen("/sys/devices/system/clocksource/clocksource0/current_clocksource", "re");
    if (!file) return false;
    char source[16];
    const bool trusted = fgets(source, sizeof source, file) && strcmp(source, "tsc\n") == 0;
    (void)fclose(file);
    return trusted;
}

uint64_t tach_process_id(void) { return (uint64_t)getpid(); }

uint64_t tach_thread_id(void) { return (uint64_t)syscall(SYS_gettid); }

bool tach_start_thread(void *(*run)(void *), void *argument) {
    /* The new thread inherits this mask, so the host's signals go to the host's threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    const bool started = pthread_create(&thread, NULL, run, argument) == 0;
    if (started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return started;
}

void tach_yield_cpu(void) { sched_yield(); }

void tach_sleep_on(atomic_uint *word, unsigned seen) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
}

void tach_wake_all(atomic_uint *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

int tach_allowed_cpus(void) {
    cpu_set_t allowed;
    /* The call fails only where there are more CPUs than the set holds. */
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}
