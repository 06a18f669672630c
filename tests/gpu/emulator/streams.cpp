// Streams and events.
#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "device.h"

using Clock = std::chrono::steady_clock;

struct CUstream_st {
    std::deque<std::function<void()>> queue;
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
        const auto work = std::move(stream.queue.front());
        stream.queue.pop_front();
        work();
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

void enqueue(CUstream stream, std::function<void()> work) {
    const std::lock_guard lock(one_call);
    if (resolve(stream).queue.size() == queue_length) finish(stream);
    resolve(stream).queue.push_back(std::move(work));
}

void finish(CUstream stream) {
    run_until(resolve(stream), [] { return false; });
}

void finish_all() { std::for_each(streams().rbegin(), streams().rend(), finish); }

} // namespace emulator

using namespace emulator;

extern "C" {

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    BEGIN_CALL(true);
    if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_NOT_SUPPORTED;
    *stream = streams().emplace_back(new CUstream_st);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream) {
    BEGIN_CALL(true);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *status) {
    BEGIN_CALL(true);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    BEGIN_CALL(true);
    finish(stream);
    return context_status();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    BEGIN_CALL(true);
    enqueue(stream, [mark = event->mark] { reach(mark); });
    return CUDA_SUCCESS;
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
    enqueue(stream, [mark = event->mark] {
        mark->time = Clock::now();
        mark->reached = true;
    });
    return CUDA_SUCCESS;
}

// A GPU gets there in the end, so a program that polls must too.
CUresult cuEventQuery(CUevent event) {
    BEGIN_CALL(true);
    if (event->mark && ++event->mark->queries > queries_until_done) reach(event->mark);
    return !event->mark || event->mark->reached ? context_status() : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
    BEGIN_CALL(true);
    reach(event->mark);
    return context_status();
}

// cuda.h may rename it, and the library asks for the symbol that every driver has.
#undef cuEventElapsedTime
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
