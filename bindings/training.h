// Helpers that the CPU's and the GPU's trainer bindings share.
#ifndef TACH_BINDINGS_TRAINING_H
#define TACH_BINDINGS_TRAINING_H

#include <chrono>
#include <cstring>

#include "layer_arrays.h"
#include "unlocked.h"

using TrainOptions = std::tuple<int, int, double, double, double, size_t, bool, uint64_t>;

inline tach_train_options train_options(const TrainOptions &fields) {
    const auto [loss, optimizer, rate, momentum, l2, batch_size, shuffle, seed] = fields;
    return {
        tach_loss(loss), tach_optimizer(optimizer), rate, momentum, l2, batch_size, shuffle, seed};
}

// Not NumPy's copy, which releases the GIL: see hang_if_exiting.
inline FloatArray filled(FloatArray array, const float *values) {
    std::memcpy(array.mutable_data(), values, size_t(array.nbytes()));
    return array;
}

inline std::pair<py::list, py::list> parameter_copies(const tach_layer *layers, size_t count) {
    std::pair<py::list, py::list> copies;
    for (size_t i = 0; i < count; i++) {
        const tach_layer &layer = layers[i];
        copies.first.append(filled(FloatArray({layer.inputs, layer.outputs}), layer.weights));
        copies.second.append(filled(FloatArray(py::ssize_t(layer.outputs)), layer.bias));
    }
    return copies;
}

// Stops a trainer on Ctrl-C. `raised` is its `should_stop` callback, and this object is the
// context.
class SignalWatch {
  public:
    // Call it with the GIL held, on the thread that is about to train.
    void restart() {
        thread_ = handles_signals() ? PyThreadState_Get() : nullptr;
        next_check_ = Clock::now() + signal_check_interval;
    }

    static bool raised(void *context) {
        auto &watch = *static_cast<SignalWatch *>(context);
        if (!watch.thread_ || Clock::now() < watch.next_check_) return false;
        take_gil(watch.thread_);
        const bool raised = PyErr_CheckSignals() != 0;
        PyEval_SaveThread();
        watch.next_check_ = Clock::now() + signal_check_interval;
        return raised;
    }

  private:
    using Clock = std::chrono::steady_clock;

    PyThreadState *thread_ = nullptr;
    Clock::time_point next_check_;
};

#endif
