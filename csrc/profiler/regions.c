/* The regions that each thread has open, and the kernels within them. */
#include <string.h>

#include "core/clock.h"
#include "core/error.h"
#include "profiler/kernel_region.h"
#include "profiler/nvtx.h"
#include "profiler/state.h"

#define MAX_OPEN_REGIONS 256U
#define MAX_SECONDS 1e8
#define NOT_TIMED 0U

typedef struct {
    tach_profiler *profiler;
    tach_path *outer;
    /* NULL where the profiler was disabled. */
    tach_path *path;
    uint64_t start_ns;
} open_region;

static _Thread_local struct {
    tach_path *innermost;
    /* Counts on beyond the array. */
    size_t depth;
    open_region open[MAX_OPEN_REGIONS];
} thread;

/* The 1 stands for an NVTX tool, until it is known that there is none. */
atomic_int tach_kernel_watchers = 1;

static tach_status check_region(const tach_profiler *profiler, const char *name, size_t *length) {
    if (!profiler || !name) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "a region's %s is NULL",
                         name ? "profiler" : "name");
    }
    *length = strlen(name);
    if (*length <= TACH_MAX_NAME_BYTES) return TACH_OK;
    return TACH_FAIL(TACH_INVALID_ARGUMENT, "a region's name has %zu bytes, but the limit is %u",
                     *length, TACH_MAX_NAME_BYTES);
}

static tach_path *path_here(tach_profiler *profiler, const char *name, size_t length) {
    if (thread.depth >= MAX_OPEN_REGIONS) return &profiler->too_deep_path;
    for (size_t i = thread.depth; i-- > 0;) {
        const open_region *region = &thread.open[i];
        if (region->path && region->profiler == profiler)
            return tach_child_path(region->path, name, length);
    }
    return tach_child_path(&profiler->root, name, length);
}

/* For good, since a count of open regions would be one cache line that all threads write. */
static void watch_kernels(tach_profiler *profiler) {
    if (TACH_LOAD(profiler->is_watching)) return;
    tach_add_kernel_watchers(1);
    if (atomic_exchange(&profiler->is_watching, true)) tach_add_kernel_watchers(-1);
}

tach_status tach_profiler_begin(tach_profiler *profiler, const char *name) {
    size_t length = 0;
    TACH_TRY(check_region(profiler, name, &length));
    const unsigned mode = TACH_LOAD(profiler->mode);
    if (mode & TACH_ANNOTATES) tach_nvtx_push(name);
    tach_path *path = mode & TACH_RECORDS ? path_here(profiler, name, length) : NULL;
    const size_t index = thread.depth++;
    if (index >= MAX_OPEN_REGIONS) {
        if (path) tach_count_call(path, 0, 0, 0);
        return TACH_OK;
    }
    open_region *region = &thread.open[index];
    *region = (open_region){profiler, thread.innermost, path, NOT_TIMED};
    if (path) {
        watch_kernels(profiler);
        thread.innermost = path;
        region->start_ns = tach_now_ns();
    }
    return TACH_OK;
}

tach_status tach_profiler_end(tach_profiler *profiler) {
    if (!profiler || thread.depth == 0) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_profiler_end: %s",
                         profiler ? "this thread has no open region" : "profiler is NULL");
    }
    if (thread.depth <= MAX_OPEN_REGIONS) {
        const open_region *region = &thread.open[thread.depth - 1];
        if (region->profiler != profiler) {
            return TACH_FAIL(TACH_INVALID_ARGUMENT,
                             "tach_profiler_end: the innermost open region is another profiler's");
        }
        if (region->start_ns != NOT_TIMED) {
            const uint64_t ns = tach_ns_since(region->start_ns);
            tach_count_call(region->path, ns, 0, 0);
            if (profiler->trace) tach_trace_stretch(region->path, region->start_ns, ns);
        }
        thread.innermost = region->outer;
    }
    thread.depth--;
    if (TACH_LOAD(profiler->mode) & TACH_ANNOTATES) tach_nvtx_pop();
    return TACH_OK;
}

tach_profiler *tach_profiler_enter_scope_(tach_profiler *profiler, const char *name) {
    if (!profiler || !TACH_LOAD(profiler->mode)) return NULL;
    return tach_profiler_begin(profiler, name) == TACH_OK ? profiler : NULL;
}

tach_status tach_profiler_record(tach_profiler *profiler, const char *name, double seconds) {
    size_t length = 0;
    TACH_TRY(check_region(profiler, name, &length));
    if (!(seconds >= 0 && seconds <= MAX_SECONDS)) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "a region's time is 0 to %g seconds, not %g",
                         MAX_SECONDS, seconds);
    }
    if (tach_profiler_is_enabled(profiler)) {
        const uint64_t half_ns = (uint64_t)(seconds * 2e9);
        tach_count_call(path_here(profiler, name, length), (half_ns + 1) / 2, 0, 0);
    }
    return TACH_OK;
}

void tach_disown_open_regions(void) {
    for (size_t i = 0; i < thread.depth && i < MAX_OPEN_REGIONS; i++)
        thread.open[i].start_ns = NOT_TIMED;
}

tach_path *tach_report_kernels_to(tach_path *path) {
    tach_add_kernel_watchers(1);
    tach_path *previous = thread.innermost;
    thread.innermost = path;
    return previous;
}

void tach_stop_reporting(tach_path *previous) {
    thread.innermost = previous;
    tach_add_kernel_watchers(-1);
}

void tach_kernel_prepare(tach_kernel_region *region, const char *name, uint64_t flops,
                         uint64_t bytes) {
    tach_path *outer = thread.innermost;
    *region = (tach_kernel_region){.outer = outer, .flops = flops, .bytes = bytes};
    if (outer && tach_reports_kernels(outer))
        region->path = tach_child_path(outer, name, strlen(name));
}

void tach_kernel_resume(tach_kernel_region *region, const char *name) {
    if (tach_nvtx_attach()) tach_nvtx_push(name);
    if (!region->path) return;
    thread.innermost = region->path;
    region->start_ns = tach_now_ns();
}

void tach_kernel_pause(tach_kernel_region *region) {
    if (region->path) {
        const uint64_t ns = tach_ns_since(region->start_ns);
        region->elapsed_ns += ns;
        tach_trace_stretch(region->path, region->start_ns, ns);
        thread.innermost = region->outer;
    }
    if (tach_nvtx_attach()) tach_nvtx_pop();
}

void tach_kernel_finish(const tach_kernel_region *region) {
    if (region->path)
        tach_count_call(region->path, region->elapsed_ns, region->flops, region->bytes);
}

tach_kernel_region *tach_kernel_begin(tach_kernel_region *region, const char *name, uint64_t flops,
                                      uint64_t bytes) {
    tach_kernel_prepare(region, name, flops, bytes);
    tach_kernel_resume(region, name);
    return region;
}

void tach_kernel_end(tach_kernel_region *region) {
    tach_kernel_pause(region);
    tach_kernel_finish(region);
}
