// Reads NumPy arrays through their C struct, for calls too short to afford py::array's checks.
#ifndef TACH_BINDINGS_RAW_ARRAY_H
#define TACH_BINDINGS_RAW_ARRAY_H

#include <pybind11/numpy.h>

#include <array>

#include "bindings.h"

using RawArray = py::detail::PyArray_Proxy;

inline const RawArray *raw(py::handle array) { return py::detail::array_proxy(array.ptr()); }

inline float *values_of(py::handle array) { return reinterpret_cast<float *>(raw(array)->data); }

inline bool is_writable(py::handle array) {
    return raw(array)->flags & py::detail::npy_api::NPY_ARRAY_WRITEABLE_;
}

// The product of all axes but the last.
inline size_t rows_of(py::handle array) {
    size_t rows = 1;
    for (int i = 0; i < raw(array)->nd - 1; i++) rows *= size_t(raw(array)->dimensions[i]);
    return rows;
}

// Making and freeing an array costs a fifth of a small model's call. So a recent result of up to
// this size is handed out again, once nothing else refers to it.
constexpr size_t most_bytes_kept = 4096;

inline bool is_abandoned(py::handle array) {
    const char *start = reinterpret_cast<const char *>(array.ptr());
    const Py_ssize_t weak_references = Py_TYPE(array.ptr())->tp_weaklistoffset;
    return Py_REFCNT(array.ptr()) == 1 && !raw(array)->base && weak_references > 0 &&
           !*reinterpret_cast<PyObject *const *>(start + weak_references);
}

// Whether `value` is an exact ndarray of that type, aligned and in C order.
inline bool is_clean_array(const py::detail::npy_api &numpy, py::handle value, py::handle dtype) {
    using api = py::detail::npy_api;
    if (Py_TYPE(value.ptr()) != numpy.PyArray_Type_) return false;
    const RawArray *array = raw(value);
    constexpr int flags = api::NPY_ARRAY_C_CONTIGUOUS_ | api::NPY_ARRAY_ALIGNED_;
    // An unpickled array has a descriptor of its own.
    return (array->descr == dtype.ptr() || numpy.PyArray_EquivTypes_(array->descr, dtype.ptr())) &&
           (array->flags & flags) == flags;
}

// Recognises and makes arrays whose rows hold `width` float32 values in C order.
class RowArrays {
    using api = py::detail::npy_api;

  public:
    explicit RowArrays(size_t width) : width_(Py_ssize_t(width)) {}

    size_t width() const { return size_t(width_); }

    size_t bytes_for(py::handle array) const { return rows_of(array) * width() * sizeof(float); }

    bool holds(py::handle value) const {
        return is_clean_array(numpy_, value, float32_) && raw(value)->nd > 0 &&
               raw(value)->dimensions[raw(value)->nd - 1] == width_;
    }

    // Whether `value` can be written with a row for each row of `source`.
    bool can_receive(py::handle value, py::handle source) const {
        if (!holds(value)) return false;
        const RawArray *array = raw(value);
        if (!is_writable(value) || array->nd != raw(source)->nd) return false;
        for (int i = 0; i < array->nd - 1; i++) {
            if (array->dimensions[i] != raw(source)->dimensions[i]) return false;
        }
        return true;
    }

    // Returns an array with a row for each row of `source`.
    py::object result_for(py::handle source) {
        for (const py::object &recent : recent_) {
            if (recent && is_abandoned(recent) && can_receive(recent, source)) return recent;
        }
        py::object result = allocate_for(source);
        if (bytes_for(source) <= most_bytes_kept) recent_[made_++ % recent_.size()] = result;
        return result;
    }

  private:
    static constexpr int most_axes = 64;

    py::object allocate_for(py::handle source) const {
        const int axes = raw(source)->nd;
        Py_intptr_t shape[most_axes];
        for (int i = 0; i < axes - 1; i++) shape[i] = raw(source)->dimensions[i];
        shape[axes - 1] = width_;
        PyObject *result =
            numpy_.PyArray_NewFromDescr_(numpy_.PyArray_Type_, float32_.inc_ref().ptr(), axes,
                                         shape, nullptr, nullptr, 0, nullptr);
        if (!result) throw py::error_already_set();
        return py::reinterpret_steal<py::object>(result);
    }

    const api &numpy_ = api::get();
    py::dtype float32_ = py::dtype::of<float>();
    Py_ssize_t width_;
    // Two, because in `y = mlp(x)` the last result lives until the next has been returned.
    std::array<py::object, 2> recent_;
    size_t made_ = 0;
};

#endif
