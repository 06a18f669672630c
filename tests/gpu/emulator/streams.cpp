// Streams and events.
#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "device.h"

using Clock = std::chrono::steady_clock;

struct CUstream_st {
    struct Entry {
        Clock::time_point queued_at;
        std::function<void()> work;
    };
    std::deque<Entry> queue;
    // Work runs late here, but is timed as on a GPU: each entry starts once it has been queued and
    // the one before it is done. So an idle stream stamps an event at once.
    Clock::time_point time{};
    bool is_blocking = false;
};

namespace {

struct Mark {
    CUstream_st *stream;
    bool reached = false;
    Clock::time_point time{};
    int queries = 0;
};

constexpr size_t queue_length = 1024;
constexpr int queries_until_done = 100;

// Never freed, since events outlive their streams. The first is the legacy default stream.
std::vector<CUstream_st *> &streams() {
    static auto *all = new std::vector{new CUstream_st};
    return *all;
}

CUstream_st &resolve(CUstream stream) {
    return !stream || stream == CU_STREAM_LEGACY ? *streams().front() : *stream;
}

// How many streams are being run, one waiting for the next.
int depth;

template <typename Done> void run_until(CUstream_st &stream, Done done) {
    if (stream.queue.empty() || done()) return;
    if (!depth++) emulator::expose_memory(true);
    while (!stream.queue.empty() && !done()) {
        const auto [queued_at, work] = std::move(stream.queue.front());
        stream.queue.pop_front();
        stream.time = std::max(stream.time, queued_at);
        const auto start = Clock::now();
        work();
        stream.time += Clock::now() - start;
    }
    if (!--depth) emulator::expose_memory(false);
}

void reach(const std::shared_ptr<Mark> &mark) {
    if (mark) run_until(*mark->stream, [&] { return mark->reached; });
}

} // namespace

struct CUevent_st {
    bool timed;
    std::shared_ptr<Mark> mark;
};

namespace emulator {

CUresult enqueue(CUstream stream, std::function<void()> work) {
    const std::lock_guard lock(one_call);
    RETURN_IF_FAILED(check_capture_allows_work(stream));
    if (capture(stream, work)) return CUDA_SUCCESS;
    if (resolve(stream).queue.size() == queue_length) finish(stream);
    resolve(stream).queue.push_back({host_time(), std::move(work)});
    return CUDA_SUCCESS;
}

bool is_blocking(CUstream stream) { return resolve(stream).is_blocking; }

void finish(CUstream stream) {
    run_until(resolve(stream), [] { return false; });
}

void finish_all() { std::for_each(streams().rbegin(), streams().rend(), finish); }

} // namespace emulator

using namespace emulator;

extern "C" {

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    BEGIN_CALL(true);
    *stream = streams().emplace_back(new CUstream_st);
    // Only the rules of capture use this. No stream ever waits for the legacy one by itself.
    (*stream)->is_blocking = !(flags & CU_STREAM_NON_BLOCKING);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream) {
    BEGIN_CALL(true);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    BEGIN_CALL(true);
    RETURN_IF_FAILED(check_capture_allows_work(stream));
    RETURN_IF_FAILED(check_capture_allows_unsafe_call());
    finish(stream);
    return context_status();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    BEGIN_CALL(true);
    return enqueue(stream, [mark = event->mark] { reach(mark); });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    BEGIN_CALL(true);
    *event = new CUevent_st{!(flags & CU_EVENT_DISABLE_TIMING), nullptr};
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    BEGIN_CALL(false);
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    BEGIN_CALL(true);
    event->mark = std::make_shared<Mark>(Mark{&resolve(stream)});
    return enqueue(stream, [mark = event->mark] {
        mark->time = mark->stream->time;
        mark->reached = true;
    });
}

// A GPU gets there in the end, so a program that polls must too.
CUresult cuEventQuery(CUevent event) {
    BEGIN_CALL(true);
    RETURN_IF_FAILED(check_capture_allows_unsafe_call());
    if (event->mark && ++event->mark->queries > queries_until_done) reach(event->mark);
    return !event->mark || event->mark->reached ? context_status() : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
    BEGIN_CALL(true);
    RETURN_IF_FAILED(check_capture_allows_unsafe_call());
    reach(event->mark);
    return context_status();
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    BEGIN_CALL(true);
    for (const CUevent_st *event : {start, end}) {
        if (!event->timed || !event->mark) return CUDA_ERROR_INVALID_HANDLE;
        if (!event->mark->reached) return CUDA_ERROR_NOT_READY;
    }
    const std::chrono::duration<float, std::milli> elapsed = end->mark->time - start->mark->time;
    *milliseconds = elapsed.count();
    return CUDA_SUCCESS;
}
}
