// The emulated GPU: its memory, its streams, and what every call of the driver begins with.
#ifndef TACH_EMULATOR_DEVICE_H
#define TACH_EMULATOR_DEVICE_H

#include <cuda.h>
#include <stddef.h>
#include <stdint.h>

#include <chrono>
#include <functional>
#include <mutex>

namespace emulator {

constexpr size_t max_shared_bytes = size_t(227) << 10, max_parameter_bytes = 4096;

// Fresh memory is filled with it, and so reads as NaN.
constexpr int poison = 0xff;

extern std::recursive_mutex one_call;

// Counts the call, and returns the error that a test has asked for, or that a lost context causes.
CUresult admit(const char *function, bool needs_context);

#define BEGIN_CALL(needs_context)                                                                  \
    const std::lock_guard lock(emulator::one_call);                                                \
    if (const CUresult refusal = emulator::admit(__func__, needs_context)) return refusal

// Records a fault. As on a GPU, every later call fails.
[[gnu::format(printf, 1, 2)]] void lose_context(const char *format, ...);
CUresult context_status();

// The host's time as the GPU sees it, which includes the delays of `spend_loading_time`.
std::chrono::steady_clock::time_point host_time();

// Loading code takes EMULATED_GPU_LOAD_SECONDS. It only moves the clock, so that tests need not
// wait.
void spend_loading_time();

// Whether the bytes lie in one block, which its stream has allocated and not yet freed.
bool is_allocated(uintptr_t address, size_t bytes);

// Work is put off until someone waits for it, so that a missing wait gives a wrong result.
CUresult enqueue(CUstream stream, std::function<void()> work);
void finish(CUstream stream);
void finish_all();

// Applies the rules of graph capture to a call, and ends the captures that it breaks. Work may not
// go to the legacy stream while a blocking stream is captured. An unsafe call, such as a free or a
// wait, needs the relaxed mode. A wait for the whole context breaks every capture.
CUresult check_capture_allows_work(CUstream stream);
CUresult check_capture_allows_unsafe_call();
CUresult check_capture_allows_context_wait();
bool is_capturing(CUstream stream);

// Adds the work to the stream's graph, or returns false if the stream is not being captured.
bool capture(CUstream stream, const std::function<void()> &work);
bool is_blocking(CUstream stream);

#define RETURN_IF_FAILED(call)                                                                     \
    if (const CUresult failure = call) return failure

// Outside a stream's work, device memory is a fault to the host, as it is on a GPU.
void expose_memory(bool exposed);

} // namespace emulator

#endif
