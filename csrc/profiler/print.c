/* The call tree as a table. Names come last, so that none can disturb the columns. */
#include <inttypes.h>

#include "core/error.h"
#include "core/sizes.h"
#include "profiler/summary.h"

#define MAX_INDENT ((size_t)40)

static void print_row(FILE *stream, const tach_path *path, double host_s, double gpu_s) {
    const double whole_s = path->is_on_gpu ? gpu_s : host_s;
    tach_summary summary;
    tach_summarize_path(path, &summary);
    const tach_region_stats stats = tach_stats_of(&summary);
    (void)fprintf(stream, "%10" PRIu64 " %5.1f%%", stats.calls,
                  whole_s > 0 ? 100 * stats.total_s / whole_s : 0);
    (void)fprintf(stream, " %11.3f %11.3f %11.2f %11.2f", stats.total_s * 1e3, stats.self_s * 1e3,
                  stats.p50_s * 1e6, stats.p99_s * 1e6);
    if (stats.flops && stats.total_s > 0) {
        (void)fprintf(stream, " %8.2f", (double)stats.flops / stats.total_s / 1e9);
    } else {
        (void)fprintf(stream, " %8s", "");
    }
    if (gpu_s > 0) (void)fprintf(stream, " %11.3f", stats.gpu_s * 1e3);
    (void)fprintf(stream, "%*s", 2 * (int)tach_min(path->depth, MAX_INDENT), "");
    for (const unsigned char *c = (const unsigned char *)path->name; *c; c++)
        (void)fprintf(stream, *c < 0x20 || *c == 0x7f ? "\\x%02x" : "%c", *c);
    (void)fputc('\n', stream);
}

/* The time of the outermost paths that have any: those above them are still open. */
static double whole_seconds(const tach_profiler *profiler) {
    uint64_t whole_ns = 0;
    size_t counted_depth = SIZE_MAX;
    for (const tach_path *path = profiler->root.first_child; path; path = tach_next_path(path)) {
        if (path->depth > counted_depth) continue;
        const uint64_t ns = path->is_on_gpu ? 0 : TACH_LOAD(path->total_ns);
        whole_ns += ns;
        counted_depth = ns ? path->depth : SIZE_MAX;
    }
    return (double)whole_ns / 1e9;
}

tach_status tach_profiler_print(const tach_profiler *profiler, FILE *stream) {
    TACH_TRY(tach_begin_report(profiler, stream));
    const double host_s = whole_seconds(profiler);
    const double gpu_s = (double)tach_gpu_ns(&profiler->root) / 1e9;
    (void)fprintf(stream, "%10s %6s %11s %11s %11s %11s %8s%s  region\n", "calls", "share",
                  "total ms", "self ms", "p50 us", "p99 us", "GFLOP/s",
                  gpu_s > 0 ? "      GPU ms" : "");
    for (const tach_path *path = tach_next_used_path(&profiler->root); path;
         path = tach_next_used_path(path))
        print_row(stream, path, host_s, gpu_s);
    const tach_profiler_drops drops = tach_profiler_dropped(profiler);
    if (drops.too_deep || drops.too_many_paths || drops.trace_events) {
        (void)fprintf(stream,
                      "dropped: %" PRIu64 " calls nested too deep, %" PRIu64
                      " calls on too many paths, %" PRIu64 " trace events\n",
                      drops.too_deep, drops.too_many_paths, drops.trace_events);
    }
    return tach_flush_report(stream);
}
