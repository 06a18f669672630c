// MLP.forward on the GPU. A launch takes a few microseconds, so the arguments are checked here, and
// a call with `out` runs no Python code of ours. mlp/cuda_engine.py supplies the slower parts.
#include <memory>
#include <optional>
#include <tuple>

#include "kernel_scope.h"
#include "layer_arrays.h"
#include "raw_calls.h"
#include "unlocked.h"

extern "C" {
#include "cuda/mlp/handle.h"
#include "cuda/ops/activations.h"
}

namespace {

py::object interned(const char *name) { return owned(PyUnicode_InternFromString(name)); }

struct AttributeNames {
    py::object address = interned("address"), count = interned("count"), data = interned("_data"),
               data_ptr = interned("data_ptr"), dtype = interned("dtype"),
               is_contiguous = interned("is_contiguous"), is_cuda = interned("is_cuda"),
               our_requires_grad = interned("_requires_grad"),
               requires_grad = interned("requires_grad"), shape = interned("shape"),
               strides = interned("strides"), writeable = interned("writeable"),
               writes = interned("_writes");
};

py::object attribute(py::handle object, py::handle name) {
    return owned(PyObject_GetAttr(object.ptr(), name.ptr()));
}

py::object call_method(py::handle object, py::handle name) {
    return owned(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}

bool is_a(py::handle object, py::handle type) {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject *>(type.ptr()));
}

size_t as_size(py::handle number) {
    const Py_ssize_t value = PyNumber_AsSsize_t(number.ptr(), PyExc_OverflowError);
    if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
    return size_t(value);
}

size_t item(const py::tuple &numbers, size_t index) {
    return as_size(PyTuple_GET_ITEM(numbers.ptr(), Py_ssize_t(index)));
}

template <typename... Values>
[[noreturn]] void refuse(const char *format, const Values &...values) {
    const py::object type = py::module_::import("tensortach.base.errors").attr("InputError");
    py::set_error(type, py::str(format).format(values...));
    throw py::error_already_set();
}

// A copy of backend/cuda/mlp.py's ArrayLibrary.
struct ArrayLibrary {
    explicit ArrayLibrary(py::handle described)
        : array_type(described.attr("array_type")), float32(described.attr("float32")),
          float16(described.attr("float16")), empty(described.attr("empty")),
          copy(described.attr("copy")), current_stream(described.attr("current_stream")),
          note_write(described.attr("note_write")) {}

    py::object array_type, float32, float16, empty, copy, current_stream, note_write;
};

// An argument on the GPU. `library` is null for any other kind of value.
struct Operand {
    py::object array;
    const ArrayLibrary *library = nullptr;
    bool is_tensor = false; // `array` is the data of one of our Tensors
};

class Forward {
  public:
    explicit Forward(const py::object &support)
        : support_(support), tensor_type_(support.attr("tensor_type")),
          ours_(support.attr("our_library")), inputs_(as_size(support.attr("inputs"))),
          outputs_(as_size(support.attr("outputs"))) {}

    // Returns a null object if x and out are not GPU arrays of one library.
    py::object run(py::handle x_given, py::handle precision, py::handle out_given) {
        const Operand x = classify(x_given);
        const Operand out = out_given.is_none() ? Operand{{}, x.library} : classify(out_given);
        if (!out_given.is_none() && requires_grad(out_given, out))
            refuse("out requires a gradient, which an MLP's forward does not record");
        if (!x.library || x.library != out.library) return {};

        const ArrayLibrary &library = *x.library;
        const py::object model = packed_at(precision);
        const py::tuple shape = attribute(x.array, names_.shape);
        const size_t rows = count_rows(shape);
        const bool x_is_half = is_half(library, x.array, "x");
        if (out.array) check_out(library, out.array, shape);
        const py::object y = out.array ? out.array : library.empty(x.array, output_shape(shape));
        const bool y_is_half = is_half(library, y, "out");

        py::object source = x.array;
        const uintptr_t y_address = address(library, y);
        uintptr_t x_address = address(library, source);
        const bool overlaps = y_address - x_address < rows * inputs_ * (x_is_half ? 2 : 4) ||
                              x_address - y_address < rows * outputs_ * (y_is_half ? 2 : 4);
        if (overlaps || !is_contiguous(library, source, shape)) {
            source = library.copy(source);
            x_address = address(library, source);
        }
        if (out.array) note_write(out_given, out);
        const size_t stream = &library == &ours_ ? 0 : as_size(library.current_stream(0));
        const auto *mlp = static_cast<tach_cuda_mlp *>(PyCapsule_GetPointer(model.ptr(), nullptr));
        const KernelScope scope;
        check(unlocked([&] {
            return tach_cuda_mlp_forward(
                mlp, on_device(x_address), x_is_half ? TACH_FLOAT16 : TACH_FLOAT32, rows,
                on_device(y_address), y_is_half ? TACH_FLOAT16 : TACH_FLOAT32,
                on_device<CUstream_st>(stream));
        }));
        if (out.array) return py::reinterpret_borrow<py::object>(out_given);
        return &library == &ours_ ? support_.attr("as_tensor")(y) : y;
    }

    const py::object &support() const { return support_; }

  private:
    Operand classify(py::handle given) {
        const bool is_tensor = is_a(given, tensor_type_);
        const auto array =
            is_tensor ? attribute(given, names_.data) : py::reinterpret_borrow<py::object>(given);
        if (is_a(array, ours_.array_type)) return {array, &ours_, is_tensor};
        if (is_tensor) return {array, nullptr, true};
        if (!pytorch_) {
            const py::object found = support_.attr("pytorch_library")();
            if (found.is_none()) return {array};
            // Another thread may have got here first, and be using its copy.
            if (const ArrayLibrary library(found); !pytorch_) pytorch_ = library;
        }
        const bool is_on_gpu =
            is_a(array, pytorch_->array_type) && py::bool_(attribute(array, names_.is_cuda));
        return {array, is_on_gpu ? &*pytorch_ : nullptr};
    }

    bool requires_grad(py::handle given, const Operand &operand) const {
        if (operand.is_tensor) return py::bool_(attribute(given, names_.our_requires_grad));
        return operand.library != &ours_ &&
               py::bool_(py::getattr(given, names_.requires_grad, py::none()));
    }

    py::object packed_at(py::handle precision) {
        if (PyUnicode_Check(precision.ptr())) {
            if (PyObject *model = PyDict_GetItem(packed_.ptr(), precision.ptr()))
                return py::reinterpret_borrow<py::object>(model);
        }
        // If another thread has packed it meanwhile, its copy is kept.
        return packed_.attr("setdefault")(precision, support_.attr("pack")(precision));
    }

    size_t count_rows(const py::tuple &shape) const {
        if (shape.empty() || item(shape, shape.size() - 1) != inputs_)
            support_.attr("refuse_shape")(shape);
        size_t rows = 1;
        for (size_t axis = 0; axis + 1 < shape.size(); axis++) rows *= item(shape, axis);
        return rows;
    }

    py::tuple output_shape(const py::tuple &x_shape) const {
        py::tuple shape(x_shape.size());
        for (size_t axis = 0; axis + 1 < x_shape.size(); axis++) shape[axis] = x_shape[axis];
        shape[x_shape.size() - 1] = outputs_;
        return shape;
    }

    void check_out(const ArrayLibrary &library, py::handle out, const py::tuple &x_shape) const {
        const py::tuple shape = attribute(out, names_.shape);
        const size_t rank = x_shape.size();
        bool fits = shape.size() == rank && item(shape, rank - 1) == outputs_;
        for (size_t axis = 0; fits && axis + 1 < rank; axis++)
            fits = item(shape, axis) == item(x_shape, axis);
        const bool is_writable = &library != &ours_ || py::bool_(attribute(out, names_.writeable));
        if (fits && is_writable && is_contiguous(library, out, shape)) return;
        refuse("out must be writable, in C order and of shape {}; it has shape {}",
               output_shape(x_shape), py::tuple(py::list(shape)));
    }

    bool is_half(const ArrayLibrary &library, py::handle array, const char *name) const {
        const py::object dtype = attribute(array, names_.dtype);
        if (dtype.is(library.float16)) return true;
        if (dtype.equal(library.float32)) return false;
        if (dtype.equal(library.float16)) return true;
        refuse("{} holds {} on the GPU: convert it to float32 or float16 first", name, dtype);
    }

    bool is_contiguous(const ArrayLibrary &library, py::handle array,
                       const py::tuple &shape) const {
        if (&library != &ours_) return py::bool_(call_method(array, names_.is_contiguous));
        const py::tuple strides = attribute(array, names_.strides);
        bool is_row_major = strides.size() == shape.size();
        size_t size = 1;
        for (size_t axis = shape.size(); axis-- > 0; size *= item(shape, axis))
            is_row_major = is_row_major && (item(shape, axis) == 1 || item(strides, axis) == size);
        return is_row_major || size == 0;
    }

    uintptr_t address(const ArrayLibrary &library, py::handle array) const {
        return as_size(&library == &ours_ ? attribute(array, names_.address)
                                          : call_method(array, names_.data_ptr));
    }

    // An autograd graph that saved `out` must learn that it has changed.
    void note_write(py::handle given, const Operand &out) const {
        if (out.library != &ours_) out.library->note_write(given);
        if (!out.is_tensor) return;
        const py::object writes = attribute(given, names_.writes);
        py::setattr(writes, names_.count, py::int_(as_size(attribute(writes, names_.count)) + 1));
    }

    AttributeNames names_;
    py::object support_, tensor_type_;
    ArrayLibrary ours_;
    std::optional<ArrayLibrary> pytorch_; // known once the program has imported PyTorch
    size_t inputs_, outputs_;
    py::dict packed_; // by the precision's name
};

PyObject *call_forward(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count);

py::object as_function(py::handle capsule) {
    static PyMethodDef method = {"forward", as_method(call_forward), METH_FASTCALL, nullptr};
    return owned(PyCFunction_New(&method, capsule.ptr()));
}

PyObject *call_forward(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "forward takes x, precision and out");
    auto *forward = static_cast<Forward *>(PyCapsule_GetPointer(capsule, nullptr));
    const py::handle x = arguments[0], precision = arguments[1], out = arguments[2];
    return guarded([&] {
        if (py::object result = forward->run(x, precision, out)) return result;
        // The function is passed, and not held by `support`, so that there is no reference cycle.
        return forward->support().attr("convert_and_run")(as_function(capsule), x, precision, out);
    });
}

py::object make_forward(const py::object &support) {
    auto forward = std::make_unique<Forward>(support);
    const py::capsule owner(forward.get(), [](void *held) { delete static_cast<Forward *>(held); });
    std::ignore = forward.release();
    return as_function(owner);
}

py::capsule pack(const std::vector<LayerArrays> &arrays, int precision) {
    const std::vector<tach_layer> layers = layers_over(arrays);
    tach_cuda_mlp *made = nullptr;
    check(unlocked([&] {
        return tach_cuda_mlp_create(layers.data(), layers.size(), tach_precision(precision), &made);
    }));
    std::unique_ptr<tach_cuda_mlp, decltype(&tach_cuda_mlp_free)> mlp(made, tach_cuda_mlp_free);
    // The garbage collector may free a model during a graph capture, which a wait would end.
    py::capsule owner(
        made, [](void *held) { tach_cuda_mlp_discard(static_cast<tach_cuda_mlp *>(held)); });
    std::ignore = mlp.release();
    return owner;
}

} // namespace

void bind_cuda_mlp(py::module_ module) {
    module.def("check_activation", [](int activation) {
        check(tach_cuda_check_activation(tach_activation(activation)));
    });
    module.def("make_forward", make_forward);
    module.def("pack", pack);
}
