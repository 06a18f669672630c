// A launch takes a few microseconds, so the forward function uses CPython's own calling convention.
#include <array>
#include <memory>
#include <tuple>

#include "kernel_scope.h"
#include "layer_arrays.h"
#include "raw_calls.h"
#include "tensortach/cuda_mlp.h"
#include "unlocked.h"

namespace {

PyObject *forward(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count) {
    std::array<size_t, 6> numbers{};
    if (size_t(count) != numbers.size())
        return PyErr_Format(PyExc_TypeError, "forward takes six numbers");
    for (size_t i = 0; i < numbers.size(); i++) {
        numbers[i] = PyLong_AsSize_t(arguments[i]);
        if (numbers[i] == size_t(-1) && PyErr_Occurred()) return nullptr;
    }
    const auto *mlp = static_cast<const tach_cuda_mlp *>(PyCapsule_GetPointer(capsule, nullptr));
    return guarded([&] {
        const KernelScope scope;
        check(unlocked([&] {
            const auto [x, x_is_half, rows, y, y_is_half, stream] = numbers;
            return tach_cuda_mlp_forward(
                mlp, on_device(x), x_is_half ? TACH_FLOAT16 : TACH_FLOAT32, rows, on_device(y),
                y_is_half ? TACH_FLOAT16 : TACH_FLOAT32, on_device<CUstream_st>(stream));
        }));
        return py::none();
    });
}

py::object pack(const std::vector<LayerArrays> &arrays, int precision) {
    static PyMethodDef method = {"forward", as_method(forward), METH_FASTCALL, nullptr};
    const std::vector<tach_layer> layers = layers_over(arrays);
    tach_cuda_mlp *made = nullptr;
    check(unlocked([&] {
        return tach_cuda_mlp_create(layers.data(), layers.size(), tach_precision(precision), &made);
    }));
    std::unique_ptr<tach_cuda_mlp, decltype(&tach_cuda_mlp_free)> mlp(made, tach_cuda_mlp_free);
    const py::capsule owner(
        made, [](void *held) { tach_cuda_mlp_free(static_cast<tach_cuda_mlp *>(held)); });
    std::ignore = mlp.release();
    return owned(PyCFunction_New(&method, owner.ptr()));
}

} // namespace

void bind_cuda_mlp(py::module_ module) { module.def("pack", pack); }
