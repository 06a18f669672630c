// The general kernels under backend/cuda/array.py.
#include "bindings.h"
#include "unlocked.h"

extern "C" {
#include "cuda/arrays/arrays.h"
}

namespace {

using py::handle;

// No two of the types have the same size.
tach_value_type type_of(handle array) {
    switch (array.attr("dtype").attr("itemsize").cast<int>()) {
    case 1: return TACH_BOOLS;
    case 2: return TACH_FLOAT16S;
    case 4: return TACH_FLOAT32S;
    default: return TACH_INT64S;
    }
}

void describe(handle value, tach_array &array) {
    const bool is_real = PyFloat_Check(value.ptr());
    array.is_number = is_real || PyLong_Check(value.ptr());
    if (array.is_number) {
        array.real = float(value.cast<double>());
        array.whole = is_real ? 0 : value.cast<int64_t>();
        return;
    }
    const py::tuple shape = value.attr("shape"), strides = value.attr("strides");
    if (shape.size() > TACH_ARRAY_MAX_RANK) throw py::value_error("an array has too many axes");
    array.values = values_of(value);
    array.type = type_of(value);
    array.rank = shape.size();
    for (size_t axis = 0; axis < array.rank; axis++) {
        array.shape[axis] = shape[axis].cast<size_t>();
        array.strides[axis] = strides[axis].cast<int64_t>();
    }
}

void map(int op, bool in_floats, handle y, handle a, handle b, handle c) {
    tach_array arrays[TACH_MAP_OPERANDS], *next = arrays;
    for (const handle value : {y, a, b, c}) describe(value, *next++);
    check(unlocked([&] { return tach_cuda_array_map(tach_array_map_op(op), in_floats, arrays); }));
}

void fold(int op, handle x, size_t outer, size_t length, size_t inner, handle y, handle places) {
    const tach_array_fold_parameters fields = {tach_array_fold_op(op),
                                               type_of(x),
                                               type_of(y),
                                               outer,
                                               length,
                                               1,
                                               inner,
                                               values_of(x),
                                               nullptr,
                                               values_of(y),
                                               values_of<int64_t>(places)};
    check(unlocked([&] { return tach_cuda_array_fold(fields); }));
}

void scan(handle x, size_t count, handle sums_before, handle total) {
    const void *values = values_of(x);
    const tach_value_type type = type_of(x);
    auto *sums = values_of<int64_t>(sums_before), *end = values_of<int64_t>(total);
    check(unlocked([&] { return tach_cuda_array_scan(values, type, count, sums, end); }));
}

} // namespace

void bind_cuda_arrays(py::module_ module) {
    const py::dict numbers;
#define ADD_NUMBER(name) numbers[#name] = int(TACH_MAP_##name);
    TACH_MAP_OPS(ADD_NUMBER)
    module.attr("MAP_OPS") = numbers;
    module.def("map", map);
    module.def("fold", fold);
    module.def("scan", scan);
}
