#include <memory>
#include <optional>

#include "kernel_scope.h"
#include "layer_arrays.h"
#include "training.h"
#include "unlocked.h"

namespace {

using Labels = std::optional<py::array_t<int64_t, py::array::c_style>>;

class Trainer {
  public:
    Trainer(const std::vector<LayerArrays> &arrays, const TrainOptions &fields)
        : layer_count_(arrays.size()) {
        const tach_train_options options = train_options(fields);
        tach_trainer *created = nullptr;
        check(tach_trainer_create(layers_over(arrays).data(), layer_count_, &options, &created));
        trainer_.reset(created);
        tach_trainer_set_stop(created, SignalWatch::raised, &signals_);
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
        signals_.restart();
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
        return parameter_copies(tach_trainer_layers(trainer_.get()), layer_count_);
    }

  private:
    std::unique_ptr<tach_trainer, decltype(&tach_trainer_free)> trainer_{nullptr,
                                                                         tach_trainer_free};
    size_t layer_count_;
    SignalWatch signals_;
};

} // namespace

void bind_train(py::module_ &module) {
    py::class_<Trainer>(module, "Trainer")
        .def(py::init<const std::vector<LayerArrays> &, const TrainOptions &>())
        .def("run", &Trainer::run)
        .def("parameters", &Trainer::parameters);
}
