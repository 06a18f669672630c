// Runs a long computation in slices of about 50 ms, so that Ctrl-C can stop it between two.
#ifndef TACH_BINDINGS_SLICES_H
#define TACH_BINDINGS_SLICES_H

#include <algorithm>
#include <chrono>
#include <memory>

#include "kernel_scope.h"
#include "unlocked.h"

// The kernels' largest block of rows. Slices of whole blocks cost no speed, and never leave a
// single row, whose sums are added in another order.
constexpr size_t slice_rows = 264;
// The cost of storing and activating one output, in multiply-adds.
constexpr size_t work_per_output = 32;

// `count` independent items, to be cut only at multiples of `unit`. Work is in multiply-adds.
struct Items {
    size_t count, unit, work_each;
};

// Has the profiler count each kernel once over all the slices.
class SplitCall {
  public:
    SplitCall() : call_(open_frames ? std::make_unique<tach_split_call>() : nullptr) {}
    ~SplitCall() {
        tach_begin_slice(nullptr);
        if (call_) tach_finish_split_call(call_.get());
    }
    SplitCall(const SplitCall &) = delete;
    SplitCall &operator=(const SplitCall &) = delete;

    void begin_slice() const { tach_begin_slice(call_.get()); }

  private:
    std::unique_ptr<tach_split_call> call_;
};

// Calls `run(first, count)` until all items are done, and throws what a signal handler raises.
// Call it with the GIL held, inside a KernelScope. A short computation is a single slice.
template <typename Run> void in_slices(const Items &items, const Run &run) {
    // For each thread: about 5 ms on a fast CPU, and 100 ms with the portable kernels.
    constexpr size_t first_slice_work = size_t(1) << 28U;
    const size_t work = items.count * items.work_each;
    if (work <= first_slice_work || !handles_signals()) return run(0, items.count);

    using Clock = std::chrono::steady_clock;
    const SplitCall split;
    size_t wanted = first_slice_work * size_t(tach_get_num_threads()) / items.work_each;
    for (size_t first = 0; first < items.count;) {
        const size_t left = items.count - first;
        size_t count = std::max(wanted / items.unit, size_t(1)) * items.unit;
        if (count + items.unit > left) count = left;
        const Clock::time_point start = Clock::now();
        split.begin_slice();
        run(first, count);
        tach_begin_slice(nullptr);
        const std::chrono::duration<double> took = Clock::now() - start;
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
        first += count;
        wanted = size_t(double(count) * std::min(signal_check_interval / took, 16.0));
    }
}

#endif
