// A small model runs in less time than pybind11 takes to dispatch a call, so the forward function
// uses CPython's own fast calling convention. Whatever is not a clean array goes to Python to be
// converted or refused.
#include <array>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "kernel_scope.h"
#include "layer_arrays.h"
#include "raw_array.h"
#include "raw_calls.h"
#include "slices.h"
#include "unlocked.h"

namespace {

using ModelPointer = std::unique_ptr<tach_mlp, decltype(&tach_mlp_free)>;
using WorkspacePointer = std::unique_ptr<tach_workspace, decltype(&tach_workspace_free)>;

// Some ten microseconds of work. Taking the GIL back can cost more than a shorter call does.
constexpr size_t macs_worth_releasing_the_gil = 500'000;

struct Packed {
    ModelPointer model{nullptr, tach_mlp_free};
    // A call takes one and puts it back, both under the GIL.
    std::vector<WorkspacePointer> idle_workspaces;
    int workspace_threads = tach_get_num_threads();
};

class Engine {
  public:
    explicit Engine(std::vector<LayerArrays> arrays) : arrays_(std::move(arrays)) {
        size_t macs = 0;
        for (const tach_layer &layer : layers_) {
            macs += layer.inputs * layer.outputs;
            work_per_row_ += (layer.inputs + work_per_output) * layer.outputs;
        }
        most_rows_under_gil_ = macs_worth_releasing_the_gil / std::max<size_t>(macs, 1);
    }

    py::object forward(py::handle x, py::handle precision, py::handle out) {
        Packed &packed = packed_at(precision);
        py::object converted;
        if (!inputs_.holds(x) || !(out.is_none() || is_clean_out(out, x))) {
            converted = call_python(arguments_.attr("forward_input"), x, out, inputs_.width(),
                                    outputs_.width());
            x = converted;
        }
        py::object y =
            out.is_none() ? outputs_.result_for(x) : py::reinterpret_borrow<py::object>(out);
        run(packed, values_of(x), rows_of(x), values_of(y));
        return y;
    }

  private:
    bool is_clean_out(py::handle out, py::handle x) const {
        if (!outputs_.can_receive(out, x)) return false;
        const auto x_start = uintptr_t(values_of(x)), out_start = uintptr_t(values_of(out));
        return out_start - x_start >= inputs_.bytes_for(x) &&
               x_start - out_start >= outputs_.bytes_for(x);
    }

    Packed &packed_at(py::handle precision) {
        for (size_t i = 0; i < packed_.size(); i++) {
            if (precision.is(known_names_[i])) return packed_[i];
        }
        const auto index =
            call_python(arguments_.attr("precision_index"), precision).cast<size_t>();
        Packed &packed = packed_.at(index);
        if (!packed.model) {
            tach_mlp *model = nullptr;
            check(tach_mlp_create(layers_.data(), layers_.size(), tach_precision(index), &model));
            packed.model.reset(model);
        }
        known_names_[index] = py::reinterpret_borrow<py::object>(precision);
        return packed;
    }

    static WorkspacePointer &idle_workspace(Packed &packed) {
        auto &idle = packed.idle_workspaces;
        if (idle.empty()) {
            tach_workspace *created = nullptr;
            check(tach_workspace_create(packed.model.get(), 0, &created));
            idle.push_back(WorkspacePointer(created, tach_workspace_free));
        }
        return idle.back();
    }

    void run(Packed &packed, const float *x, size_t rows, float *y) const {
        const tach_mlp *model = packed.model.get();
        const KernelScope scope;
        if (rows <= most_rows_under_gil_) {
            check(tach_mlp_forward(model, idle_workspace(packed).get(), x, rows, y));
            return;
        }
        // A workspace has room for the threads of its day.
        const int threads = tach_get_num_threads();
        if (std::exchange(packed.workspace_threads, threads) != threads)
            packed.idle_workspaces.clear();
        WorkspacePointer workspace = std::move(idle_workspace(packed));
        packed.idle_workspaces.pop_back();
        in_slices({rows, slice_rows, work_per_row_}, [&](size_t first, size_t count) {
            check(unlocked([&] {
                return tach_mlp_forward(model, workspace.get(), x + first * inputs_.width(), count,
                                        y + first * outputs_.width());
            }));
        });
        if (packed.workspace_threads == threads)
            packed.idle_workspaces.push_back(std::move(workspace));
    }

    std::vector<LayerArrays> arrays_;
    std::vector<tach_layer> layers_ = layers_over(arrays_);
    RowArrays inputs_{layers_.front().inputs};
    RowArrays outputs_{layers_.back().outputs};
    size_t most_rows_under_gil_ = 0;
    size_t work_per_row_ = 0;
    // The string that last named each precision; it is set once that precision is packed.
    std::array<py::object, 3> known_names_;
    std::array<Packed, 3> packed_;
    py::object arguments_ = py::module_::import("tensortach.backend.arguments");
};

PyObject *run_engine(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "forward takes x, precision and out");
    auto *engine = static_cast<Engine *>(PyCapsule_GetPointer(capsule, nullptr));
    return guarded([&] { return engine->forward(arguments[0], arguments[1], arguments[2]); });
}

py::object mlp_forward(std::vector<LayerArrays> layers) {
    static PyMethodDef method = {"forward", as_method(run_engine), METH_FASTCALL, nullptr};
    auto engine = std::make_unique<Engine>(std::move(layers));
    const py::capsule owner(engine.get(), [](void *held) { delete static_cast<Engine *>(held); });
    std::ignore = engine.release();
    return owned(PyCFunction_New(&method, owner.ptr()));
}

} // namespace

void bind_mlp(py::module_ &module) { module.def("mlp_forward", mlp_forward, py::arg("layers")); }
