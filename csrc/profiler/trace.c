/* The trace keeps the first events that fit, and counts the rest. */
#include "core/os/os.h"
#include "core/sizes.h"
#include "profiler/state.h"

static _Thread_local uint64_t thread_id;

void tach_forget_thread_id(void) { thread_id = 0; }

void tach_trace_interval(const tach_path *path, uint64_t start_ns, uint64_t duration_ns) {
    tach_offer_event(path, start_ns, duration_ns);
}

void tach_trace_on_gpu(const tach_path *path, uint64_t start_ns, uint64_t duration_ns,
                       unsigned track) {
    const uint64_t own_id = thread_id;
    thread_id = TACH_FIRST_GPU_TRACK + track;
    tach_offer_event(path, start_ns, duration_ns);
    thread_id = own_id;
}

void tach_write_event(const tach_path *path, size_t index, uint64_t start_ns,
                      uint64_t duration_ns) {
    if (!thread_id) thread_id = tach_thread_id();
    tach_trace_slot *slot = &path->profiler->trace[index];
    TACH_STORE(slot->start_ns, start_ns);
    TACH_STORE(slot->duration_ns, duration_ns);
    TACH_STORE(slot->thread, thread_id);
    atomic_store_explicit(&slot->path, path, memory_order_release);
}

size_t tach_event_count(const tach_profiler *profiler) {
    return tach_min(TACH_LOAD(profiler->events_offered), profiler->trace_capacity);
}

bool tach_read_event(const tach_profiler *profiler, size_t index, tach_event *out) {
    const tach_trace_slot *slot = &profiler->trace[index];
    out->path = slot->path;
    out->start_ns = TACH_LOAD(slot->start_ns);
    out->duration_ns = TACH_LOAD(slot->duration_ns);
    out->thread = TACH_LOAD(slot->thread);
    return out->path != NULL;
}

void tach_clear_trace(tach_profiler *profiler) {
    const size_t count = tach_event_count(profiler);
    for (size_t i = 0; i < count; i++) TACH_STORE(profiler->trace[i].path, NULL);
    profiler->events_offered = 0;
    profiler->events_dropped_elsewhere = 0;
}
