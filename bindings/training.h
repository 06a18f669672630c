// What the trainers of both devices share.
#ifndef TACH_BINDINGS_TRAINING_H
#define TACH_BINDINGS_TRAINING_H

#include <chrono>

#include "layer_arrays.h"

using TrainOptions = std::tuple<int, int, double, double, double, size_t, bool, uint64_t>;

inline tach_train_options train_options(const TrainOptions &fields) {
    const auto [loss, optimizer, rate, momentum, l2, batch_size, shuffle, seed] = fields;
    return {
        tach_loss(loss), tach_optimizer(optimizer), rate, momentum, l2, batch_size, shuffle, seed};
}

inline std::pair<py::list, py::list> parameter_copies(const tach_layer *layers, size_t count) {
    std::pair<py::list, py::list> copies;
    for (size_t i = 0; i < count; i++) {
        const tach_layer &layer = layers[i];
        copies.first.append(FloatArray({layer.inputs, layer.outputs}, layer.weights));
        copies.second.append(FloatArray(py::ssize_t(layer.outputs), layer.bias));
    }
    return copies;
}

// A trainer's `should_stop`, and its context.
class SignalWatch {
  public:
    void restart() { next_check_ = Clock::now() + between_checks; }

    static bool raised(void *context) {
        auto &watch = *static_cast<SignalWatch *>(context);
        if (Clock::now() < watch.next_check_) return false;
        const PyGILState_STATE state = PyGILState_Ensure();
        const bool raised = PyErr_CheckSignals() != 0;
        PyGILState_Release(state);
        watch.restart();
        return raised;
    }

  private:
    using Clock = std::chrono::steady_clock;
    // Python handles Ctrl-C only under the GIL, which another thread may keep for 5 ms at a time.
    static constexpr std::chrono::milliseconds between_checks{50};

    Clock::time_point next_check_;
};

#endif
