/* Computes the reports' statistics from the recorded counters. */
#ifndef TACH_PROFILER_SUMMARY_H
#define TACH_PROFILER_SUMMARY_H

#include "profiler/state.h"

/* The combined counters of one or more paths. Initialize it to zeros. */
typedef struct {
    tach_tally tally;
    uint64_t self_ns, gpu_ns;
    /* The total of the paths that are not inside another of the same name. */
    uint64_t outermost_ns;
} tach_summary;

/* The GPU's time in and below a path, which may be the root. */
uint64_t tach_gpu_ns(const tach_path *top);

/* The sum of the self times in and below `top`, on one device. Shares are computed from it, so
 * none exceeds 100%, even while a call is still open. */
uint64_t tach_summed_ns(const tach_path *top, bool on_gpu);

void tach_summarize_path(const tach_path *path, tach_summary *out);

/* Adds `path` to the summary of all paths with its name. */
void tach_add_to_name(const tach_path *path, tach_summary *summary);

tach_region_stats tach_stats_of(const tach_summary *summary);

/* Like tach_next_path, but skips a path if neither it nor any below it has a call. */
const tach_path *tach_next_used_path(const tach_path *path);

/* A function that writes a report calls the first at its start and the second at its end. */
tach_status tach_begin_report(const tach_profiler *profiler, const FILE *stream);
tach_status tach_flush_report(FILE *stream);

#endif
