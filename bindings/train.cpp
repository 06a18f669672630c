#include <chrono>
#include <memory>
#include <optional>

#include "kernel_scope.h"
#include "layer_arrays.h"
#include "unlocked.h"

namespace {

using Labels = std::optional<py::array_t<int64_t, py::array::c_style>>;
using Options = std::tuple<int, int, double, double, double, size_t, bool, uint64_t>;
using Clock = std::chrono::steady_clock;

// Python handles Ctrl-C only under the GIL, which another thread may keep for 5 ms at a time.
constexpr std::chrono::milliseconds between_signal_checks{50};

class Trainer {
  public:
    Trainer(const std::vector<LayerArrays> &arrays, Options fields) : layer_count_(arrays.size()) {
        const auto [loss, optimizer, rate, momentum, l2, batch_size, shuffle, seed] = fields;
        const tach_train_options options = {tach_loss(loss),
                                            tach_optimizer(optimizer),
                                            rate,
                                            momentum,
                                            l2,
                                            batch_size,
                                            shuffle,
                                            seed};
        tach_trainer *created = nullptr;
        check(tach_trainer_create(layers_over(arrays).data(), layer_count_, &options, &created));
        trainer_.reset(created);
        tach_trainer_set_stop(created, signal_raised, &next_signal_check_);
    }

    std::pair<double, double> run(bool learn, const FloatArray &x, const Labels &labels,
                                  const std::optional<FloatArray> &targets) {
        const tach_layer *layers = tach_trainer_layers(trainer_.get());
        const auto rows = size_t(x.shape(0));
        if (size_t(x.size()) != rows * layers[0].inputs ||
            (labels && size_t(labels->size()) != rows) ||
            (targets && size_t(targets->size()) != rows * layers[layer_count_ - 1].outputs)) {
            throw py::value_error("the data do not fit the model");
        }
        const tach_dataset data = {rows, x.data(), labels ? labels->data() : nullptr,
                                   targets ? targets->data() : nullptr};
        tach_score score = {};
        next_signal_check_ = Clock::now() + between_signal_checks;
        const KernelScope scope;
        const tach_status status = unlocked([&] {
            return learn ? tach_trainer_epoch(trainer_.get(), &data, &score)
                         : tach_trainer_evaluate(trainer_.get(), &data, &score);
        });
        if (status == TACH_STOPPED) throw py::error_already_set();
        if (status != TACH_DIVERGED) check(status);
        return {score.loss, score.accuracy};
    }

    std::pair<py::list, py::list> parameters() const {
        std::pair<py::list, py::list> copies;
        for (size_t i = 0; i < layer_count_; i++) {
            const tach_layer &layer = tach_trainer_layers(trainer_.get())[i];
            copies.first.append(FloatArray({layer.inputs, layer.outputs}, layer.weights));
            copies.second.append(FloatArray(py::ssize_t(layer.outputs), layer.bias));
        }
        return copies;
    }

  private:
    static bool signal_raised(void *context) {
        auto &next_check = *static_cast<Clock::time_point *>(context);
        if (Clock::now() < next_check) return false;
        const PyGILState_STATE state = PyGILState_Ensure();
        const bool raised = PyErr_CheckSignals() != 0;
        PyGILState_Release(state);
        next_check = Clock::now() + between_signal_checks;
        return raised;
    }

    std::unique_ptr<tach_trainer, decltype(&tach_trainer_free)> trainer_{nullptr,
                                                                         tach_trainer_free};
    size_t layer_count_;
    Clock::time_point next_signal_check_;
};

} // namespace

void bind_train(py::module_ &module) {
    py::class_<Trainer>(module, "Trainer")
        .def(py::init<const std::vector<LayerArrays> &, Options>())
        .def("run", &Trainer::run)
        .def("parameters", &Trainer::parameters);
}
