#include "cuda/runtime/region.h"

#include <pthread.h>
#include <stdio.h>

#include "core/clock.h"
#include "profiler/nvtx.h"

/* The driver's own queue of launches is about as long, so waiting for a free span costs little. */
enum { MAX_SPANS = 1024 };
/* Events give their distance as a float, which a second away is good to 0.06 us. */
#define ANCHOR_LIFE_NS 1000000000U

typedef struct tach_cuda_span {
    struct tach_cuda_span *next;
    tach_cu_event start, end;
    tach_path *path;
    tach_cuda_stream stream;
    uint64_t flops, bytes;
} span;

/* Guards all that follows. A span is spare, open in some thread, or queued. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static span spans[MAX_SPANS], *spare, *first_queued, **queue_end = &first_queued;
static size_t spans_made, spans_in_use;
static tach_cuda_stream tracks[TACH_GPU_TRACKS];
static size_t track_count = 1; /* the default stream has the first */

/* An event whose time on the host's clock is known. It is older than every span in use. */
static struct {
    tach_cuda_stream stream;
    tach_cu_event event;
    uint64_t ns;
} anchor;

static tach_status have_event(tach_cu_event *event) {
    return *event ? TACH_OK : TACH_CU(cuEventCreate, event, TACH_CU_EVENT_DEFAULT);
}

static tach_status renew_anchor(void) {
    if (anchor.ns && (spans_in_use || tach_ns_since(anchor.ns) < ANCHOR_LIFE_NS)) return TACH_OK;
    anchor.ns = 0;
    /* Its own stream, so that the wait is not for anyone's kernels. */
    if (!anchor.stream) {
        TACH_TRY(TACH_CU(cuStreamCreate, &anchor.stream, TACH_CU_STREAM_NON_BLOCKING));
    }
    TACH_TRY(have_event(&anchor.event));
    TACH_TRY(TACH_CU(cuEventRecord, anchor.event, anchor.stream));
    TACH_TRY(TACH_CU(cuEventSynchronize, anchor.event));
    anchor.ns = tach_now_ns();
    return TACH_OK;
}

static unsigned track_of(tach_cuda_stream stream) {
    unsigned track = 0;
    while (track < track_count && tracks[track] != stream) track++;
    if (track == TACH_GPU_TRACKS) return track - 1;
    if (track == track_count) tracks[track_count++] = stream;
    return track;
}

static void give_back(span *used) {
    used->next = spare;
    spare = used;
    spans_in_use--;
}

static uint64_t nanoseconds(float milliseconds) {
    return milliseconds > 0 ? (uint64_t)((double)milliseconds * 1e6) : 0;
}

/* These calls fail only where the context is lost. The span then has no time to count, and the
 * next call of the library reports the cause. */
static void count_first(void) {
    span *first = first_queued;
    first_queued = first->next;
    if (!first_queued) queue_end = &first_queued;
    float offset = 0, length = 0;
    if (!tach_cu.cuEventSynchronize(first->end) &&
        !tach_cu.cuEventElapsedTime(&offset, anchor.event, first->start) &&
        !tach_cu.cuEventElapsedTime(&length, first->start, first->end)) {
        tach_count_call(first->path, nanoseconds(length), first->flops, first->bytes);
        tach_trace_on_gpu(first->path, anchor.ns + nanoseconds(offset), nanoseconds(length),
                          track_of(first->stream));
    }
    give_back(first);
}

static void count_all(void) {
    (void)pthread_mutex_lock(&lock);
    if (first_queued) {
        __attribute__((cleanup(tach_cuda_leave))) bool pushed = false;
        /* Even without a context the queue must empty, since its paths may be about to go. */
        (void)tach_cuda_enter(&pushed);
        while (first_queued) count_first();
    }
    (void)pthread_mutex_unlock(&lock);
}

static bool first_is_done(void) {
    return tach_cu.cuEventQuery(first_queued->end) != TACH_CUDA_ERROR_NOT_READY;
}

static tach_status take_span(span **out) {
    while (first_queued && (spans_in_use == MAX_SPANS || first_is_done())) count_first();
    if (spans_in_use == MAX_SPANS) {
        return TACH_FAIL(TACH_UNSUPPORTED, "over %d GPU regions are open at once", MAX_SPANS);
    }
    TACH_TRY(renew_anchor());
    if (!spare) spare = &spans[spans_made++];
    TACH_TRY(have_event(&spare->start));
    TACH_TRY(have_event(&spare->end));
    *out = spare;
    spare = spare->next;
    spans_in_use++;
    return TACH_OK;
}

static tach_status start_span(tach_cuda_stream stream, span **out) {
    TACH_CUDA_ENTER();
    /* Work that is captured into a graph does not run now. */
    unsigned capture = 0;
    TACH_TRY(TACH_CU(cuStreamIsCapturing, stream, &capture));
    if (capture) return TACH_OK;
    atomic_store(&tach_gpu_counter, count_all);
    span *taken = NULL;
    (void)pthread_mutex_lock(&lock);
    tach_status status = take_span(&taken);
    if (status == TACH_OK) status = TACH_CU(cuEventRecord, taken->start, stream);
    if (status != TACH_OK && taken) give_back(taken);
    (void)pthread_mutex_unlock(&lock);
    if (status == TACH_OK) *out = taken;
    return status;
}

tach_status tach_cuda_region_begin(tach_cuda_region *region, const char *name, uint64_t flops,
                                   uint64_t bytes, tach_cuda_stream stream) {
    tach_path *outer = tach_innermost_path();
    if (outer && tach_reports_kernels(outer)) {
        char marked[TACH_MAX_NAME_BYTES + 1];
        (void)snprintf(marked, sizeof marked, TACH_GPU_PREFIX "%s", name);
        tach_path *path = tach_child_path(outer, marked);
        TACH_TRY(start_span(stream, &region->span));
        span *started = region->span;
        if (started) {
            *started = (span){NULL, started->start, started->end, path, stream, flops, bytes};
            region->outer = tach_report_kernels_to(path);
        }
    }
    if (tach_nvtx_attach()) tach_nvtx_push(name);
    region->is_open = true;
    return TACH_OK;
}

void tach_cuda_region_end(const tach_cuda_region *region) {
    if (tach_nvtx_attach()) tach_nvtx_pop();
    span *ended = region->span;
    if (!ended) return;
    tach_stop_reporting(region->outer);
    __attribute__((cleanup(tach_cuda_leave))) bool pushed = false;
    const bool is_recorded =
        tach_cuda_enter(&pushed) == TACH_OK && !tach_cu.cuEventRecord(ended->end, ended->stream);
    (void)pthread_mutex_lock(&lock);
    if (is_recorded) {
        *queue_end = ended;
        queue_end = &ended->next;
    } else {
        give_back(ended);
    }
    (void)pthread_mutex_unlock(&lock);
}
