#include "tensortach/cuda_train.h"

#include <memory>

#include "kernel_scope.h"
#include "training.h"
#include "unlocked.h"

namespace {

// Rows, and the addresses of x, labels and targets. The caller has checked their shapes.
using Dataset = std::tuple<size_t, uintptr_t, uintptr_t, uintptr_t>;

tach_dataset dataset_of(const Dataset &fields) {
    const auto [rows, x, labels, targets] = fields;
    return {rows, on_device<float>(x), on_device<int64_t>(labels), on_device<float>(targets)};
}

class CudaTrainer {
  public:
    CudaTrainer(const std::vector<LayerArrays> &arrays, const TrainOptions &fields, int precision,
                uintptr_t stream)
        : layer_count_(arrays.size()) {
        const tach_train_options options = train_options(fields);
        const std::vector<tach_layer> layers = layers_over(arrays);
        tach_cuda_trainer *created = nullptr;
        check(unlocked([&] {
            return tach_cuda_trainer_create(layers.data(), layers.size(), &options,
                                            tach_precision(precision),
                                            on_device<CUstream_st>(stream), &created);
        }));
        trainer_.reset(created);
        tach_cuda_trainer_set_stop(created, SignalWatch::raised, &signals_);
    }

    std::pair<double, double> run(bool learn, const Dataset &fields) {
        const tach_dataset data = dataset_of(fields);
        const auto pass = learn ? tach_cuda_trainer_epoch : tach_cuda_trainer_evaluate;
        signals_.restart();
        const KernelScope scope;
        return scored([&](tach_score *score) { return pass(trainer_.get(), &data, score); });
    }

    void step(const Dataset &fields) {
        const tach_dataset batch = dataset_of(fields);
        const KernelScope scope;
        check(unlocked([&] { return tach_cuda_trainer_step(trainer_.get(), &batch); }));
    }

    std::pair<double, double> score() {
        return scored(
            [&](tach_score *out) { return tach_cuda_trainer_score(trainer_.get(), out); });
    }

    std::pair<py::list, py::list> parameters() {
        const tach_layer *layers = nullptr;
        check(unlocked([&] { return tach_cuda_trainer_layers(trainer_.get(), &layers); }));
        return parameter_copies(layers, layer_count_);
    }

  private:
    template <typename Call> static std::pair<double, double> scored(const Call &call) {
        tach_score score = {};
        const tach_status status = unlocked([&] { return call(&score); });
        if (status == TACH_STOPPED) throw py::error_already_set();
        if (status != TACH_DIVERGED) check(status);
        return {score.loss, score.accuracy};
    }

    std::unique_ptr<tach_cuda_trainer, decltype(&tach_cuda_trainer_free)> trainer_{
        nullptr, tach_cuda_trainer_free};
    size_t layer_count_;
    SignalWatch signals_;
};

} // namespace

void bind_cuda_train(py::module_ module) {
    py::class_<CudaTrainer>(std::move(module), "Trainer")
        .def(py::init<const std::vector<LayerArrays> &, const TrainOptions &, int, uintptr_t>())
        .def("run", &CudaTrainer::run)
        .def("step", &CudaTrainer::step)
        .def("score", &CudaTrainer::score)
        .def("parameters", &CudaTrainer::parameters);
}
