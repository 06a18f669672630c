// Wraps NumPy arrays as the C library's tensors.
#ifndef TACH_BINDINGS_TENSOR_VIEW_H
#define TACH_BINDINGS_TENSOR_VIEW_H

#include <pybind11/numpy.h>

#include <memory>

#include "bindings.h"

enum class Layout { any_strides, last_axis_whole, row_major };

// A float32 array, or None for a null tensor. An input in another layout is copied.
class TensorView {
  public:
    static TensorView input(py::handle value, Layout layout = Layout::row_major);
    static TensorView output(py::handle value);

    operator tach_tensor *() const { return tensor_.get(); }
    size_t size() const { return tach_tensor_size(tensor_.get()); }

  private:
    TensorView() = default;
    explicit TensorView(const py::array &array);

    py::object owner_;
    std::unique_ptr<tach_tensor, decltype(&tach_tensor_free)> tensor_{nullptr, tach_tensor_free};
};

#endif
