/* Loops for regions.py to time. */
#include <time.h>

#include "tensortach/tensortach.h"

static tach_profiler *profiler;

/* With a trace that fills at once, as it has in any long run. */
tach_status set_up(void) { return tach_profiler_create(1000, &profiler); }

void run_regions(int count, int enabled) {
    tach_profiler_set_enabled(profiler, enabled);
    for (int i = 0; i < count; i++) {
        TACH_PROFILE_SCOPE(profiler, "handle request");
    }
}

/* The cheapest clock that there is. */
static uint64_t read_clock(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_nsec;
#endif
}

uint64_t read_clock_pairs(int count) {
    uint64_t sum = 0;
    for (int i = 0; i < count; i++) {
        const uint64_t start = read_clock();
        sum += read_clock() - start;
    }
    return sum;
}
