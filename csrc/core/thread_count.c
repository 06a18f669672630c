/* The number of threads that jobs may use. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/os/os.h"
#include "core/pool.h"

static atomic_int thread_count; /* 0 until it is set or first asked for */

static int available_cpus(void) {
    const int cpus = tach_allowed_cpus();
    const int quota = tach_cpu_quota("");
    const int usable = cpus < quota ? cpus : quota;
    return usable < TACH_MAX_THREADS ? usable : TACH_MAX_THREADS;
}

#define VARIABLE "TENSORTACH_NUM_THREADS"

static bool is_blank(const char *text) { return strspn(text, " \t\r\n") == strlen(text); }

/* 1 if the variable is unset or blank, and negative if it is invalid. */
static long parse_variable(const char *text) {
    if (!text || is_blank(text)) return 1;
    char *rest = NULL;
    const long n = strtol(text, &rest, 10);
    return !is_blank(rest) || n > TACH_MAX_THREADS ? -1 : n;
}

static int count_from_environment(void) {
    const long n = parse_variable(getenv(VARIABLE));
    return n < 0 ? 1 : n == 0 ? available_cpus() : (int)n;
}

tach_status tach_check_thread_variable(void) {
    const char *text = getenv(VARIABLE);
    if (parse_variable(text) >= 0) return TACH_OK;
    return TACH_FAIL(TACH_INVALID_ARGUMENT,
                     VARIABLE " is \"%.40s\": give 1 to %d, or 0 for every available CPU", text,
                     TACH_MAX_THREADS);
}

tach_status tach_set_num_threads(int n) {
    if (n < 0 || n > TACH_MAX_THREADS) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "cannot use %d threads: give 1 to %d, or 0 for every available CPU", n,
                         TACH_MAX_THREADS);
    }
    atomic_store(&thread_count, n == 0 ? available_cpus() : n);
    return TACH_OK;
}

int tach_get_num_threads(void) {
    int unset = 0;
    if (atomic_load_explicit(&thread_count, memory_order_relaxed) == unset) {
        atomic_compare_exchange_strong(&thread_count, &unset, count_from_environment());
    }
    return atomic_load_explicit(&thread_count, memory_order_relaxed);
}
