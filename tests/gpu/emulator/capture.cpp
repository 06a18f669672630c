// Stream capture and graphs, with the rules that cuda.h states for calls during a capture.
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "device.h"

struct CUgraph_st {
    std::vector<std::function<void()>> work;
};

namespace {

struct Capture {
    CUstreamCaptureMode mode;
    std::thread::id thread;
    CUgraph_st graph{};
    bool is_broken = false;
};

// Leaked, since a host may free its memory as it exits.
std::map<CUstream, Capture> &captures() {
    static auto *all = new std::map<CUstream, Capture>;
    return *all;
}

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <typename Conflicts> CUresult break_captures(CUresult error, Conflicts conflicts) {
    CUresult result = CUDA_SUCCESS;
    for (auto &[stream, capture] : captures()) {
        if (!conflicts(stream, capture)) continue;
        capture.is_broken = true;
        result = error;
    }
    return result;
}

bool is_legacy(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY; }

} // namespace

namespace emulator {

CUresult check_capture_allows_work(CUstream stream) {
    return break_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                          [&](CUstream captured, const Capture &) {
                              return is_legacy(stream) && is_blocking(captured);
                          });
}

CUresult check_capture_allows_unsafe_call() {
    return break_captures(
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](CUstream, const Capture &capture) {
            if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
            if (capture.thread == std::this_thread::get_id())
                return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
            return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == thread_mode;
        });
}

CUresult check_capture_allows_context_wait() {
    return break_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          [](CUstream, const Capture &) { return true; });
}

bool is_capturing(CUstream stream) { return captures().count(stream); }

bool capture(CUstream stream, const std::function<void()> &work) {
    if (is_capturing(stream)) captures().at(stream).graph.work.push_back(work);
    return is_capturing(stream);
}

} // namespace emulator

using namespace emulator;

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    BEGIN_CALL(false);
    std::swap(*mode, thread_mode);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    BEGIN_CALL(true);
    for (const auto &[captured, capture] : captures()) {
        if (is_legacy(stream) && is_blocking(captured)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    *status =
        is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    BEGIN_CALL(true);
    if (is_legacy(stream) || is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    captures().emplace(stream, Capture{mode, std::this_thread::get_id()});
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    BEGIN_CALL(true);
    const auto ended = captures().extract(stream);
    if (!ended) return CUDA_ERROR_ILLEGAL_STATE;
    if (ended.mapped().is_broken) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *graph = new CUgraph_st(ended.mapped().graph);
    return CUDA_SUCCESS;
}

// A graph serves as its own executable form. Neither is ever freed.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    *executable = reinterpret_cast<CUgraphExec>(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    BEGIN_CALL(true);
    for (const auto &work : reinterpret_cast<CUgraph>(executable)->work)
        RETURN_IF_FAILED(enqueue(stream, work));
    return CUDA_SUCCESS;
}
}
