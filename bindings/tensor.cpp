#include <pybind11/stl.h>

#include <vector>

#include "tensor_view.h"
#include "unlocked.h"

extern "C" {
#include "core/allocator.h"
}

namespace {

using numpy_api = py::detail::npy_api;

bool has_layout(const py::array &array, Layout layout) {
    if (!py::isinstance<py::array_t<float>>(array)) return false;
    if (!(array.flags() & numpy_api::NPY_ARRAY_ALIGNED_)) return false;
    if (array.flags() & numpy_api::NPY_ARRAY_C_CONTIGUOUS_) return true;
    if (layout == Layout::row_major) return false;
    for (py::ssize_t axis = 0; axis < array.ndim(); axis++) {
        if (array.strides(axis) < 0) return false;
    }
    return layout == Layout::any_strides || array.strides(array.ndim() - 1) == sizeof(float);
}

} // namespace

TensorView::TensorView(const py::array &array) : owner_(array) {
    const auto rank = size_t(array.ndim());
    size_t shape[TACH_MAX_RANK] = {}, strides[TACH_MAX_RANK] = {};
    for (size_t axis = 0; axis < rank && axis < TACH_MAX_RANK; axis++) {
        shape[axis] = size_t(array.shape()[axis]);
        strides[axis] = size_t(array.strides()[axis]) / sizeof(float);
    }
    auto *values = static_cast<float *>(const_cast<void *>(array.data()));
    tach_tensor *tensor = nullptr;
    check(tach_tensor_view(values, rank, shape, array.size() ? strides : nullptr, &tensor));
    tensor_.reset(tensor);
}

TensorView TensorView::input(py::handle value, Layout layout) {
    if (value.is_none()) return {};
    const py::array array = py::reinterpret_borrow<py::object>(value);
    if (has_layout(array, layout)) return TensorView(array);
    return TensorView(call_python(array.attr("astype"), "float32", "C"));
}

TensorView TensorView::output(py::handle value) {
    if (value.is_none()) return {};
    const auto array = py::reinterpret_borrow<py::array>(value);
    if (!py::isinstance<py::array>(value) || !has_layout(array, Layout::any_strides) ||
        !array.writeable()) {
        throw py::value_error("an output must be a writable, aligned float32 array");
    }
    return TensorView(array);
}

// Allocates an array with our allocator, which aligns it for the kernels and counts its bytes.
static py::array empty(const std::vector<size_t> &shape) {
    size_t size = 1;
    for (const size_t length : shape) {
        if (__builtin_mul_overflow(size, length, &size)) throw std::bad_alloc();
    }
    std::unique_ptr<void, decltype(&tach_release)> block(tach_allocate_result(size, sizeof(float)),
                                                         tach_release);
    if (!block) raise_status(TACH_OUT_OF_MEMORY);
    const py::capsule owner(block.get(), tach_release);
    return py::array_t<float>(shape, static_cast<float *>(block.release()), owner);
}

void bind_tensor(py::module_ &module) { module.def("empty", empty); }
