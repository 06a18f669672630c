// Binds the tensor operations. Each takes its arrays in the same order as the C function, outputs
// last.
#include <pybind11/stl.h>

#include <array>
#include <optional>

#include "kernel_scope.h"
#include "slices.h"
#include "tensor_view.h"
#include "unlocked.h"

namespace {

using py::handle;
using Ids = py::array_t<int64_t, py::array::c_style>;
using Padding = std::optional<py::array_t<bool, py::array::c_style>>;
using AdamWStep = std::tuple<double, double, double, double, double, uint64_t>;
using SgdStep = std::tuple<double, double, double>;

constexpr size_t values_worth_releasing_the_gil = 16'384;

TensorView in(handle array) { return TensorView::input(array); }
TensorView strided(handle array) { return TensorView::input(array, Layout::any_strides); }
TensorView sliced(handle array) { return TensorView::input(array, Layout::last_axis_whole); }
TensorView out(handle array) { return TensorView::output(array); }

size_t size_of(const TensorView &view) { return view.size(); }
template <typename Other> size_t size_of(const Other &) { return 0; }

template <typename Function, typename... Arguments>
void run(Function function, const Arguments &...arguments) {
    const KernelScope scope;
    const auto call = [&] { return function(arguments...); };
    check((size_of(arguments) + ...) < values_worth_releasing_the_gil ? call() : unlocked(call));
}

const int64_t *one_for_each_row(const Ids &ids, const py::array &rows) {
    if (ids.size() != rows.shape(0)) throw py::value_error("there must be an index for each row");
    return ids.data();
}

const bool *flags_for(const Padding &padding, const py::array &keys) {
    if (!padding) return nullptr;
    if (padding->size() != keys.shape(0) * keys.shape(1)) {
        throw py::value_error("padding must have a flag for each key");
    }
    return padding->data();
}

size_t length(const py::array &array, py::ssize_t axis) {
    return size_t(array.shape(axis < 0 ? array.ndim() + axis : axis));
}

// Selects one slice of a long operation from each of its arrays.
struct Part {
    size_t first, count, total;

    // `axis` counts from the end. An array that is broadcast along it is returned whole.
    py::object operator()(handle value, py::ssize_t axis) const {
        if (count == total || value.is_none()) return py::reinterpret_borrow<py::object>(value);
        auto array = py::reinterpret_borrow<py::array>(value);
        if (array.ndim() < -axis || length(array, axis) != total) return array;
        py::list key;
        for (py::ssize_t i = 0; i < array.ndim() + axis; i++)
            key.append(py::slice(0, PY_SSIZE_T_MAX, 1));
        key.append(py::slice(py::ssize_t(first), py::ssize_t(first + count), 1));
        return array[py::tuple(key)];
    }
};

// Calls `body` with each Part of an operation that has `total` items and `work` in all.
template <typename Body> void in_parts(size_t total, size_t unit, size_t work, const Body &body) {
    const KernelScope scope;
    in_slices({total, unit, work / std::max<size_t>(total, 1)},
              [&](size_t first, size_t count) { body(Part{first, count, total}); });
}

size_t product_work(const py::array &x, const py::array &y) {
    return size_t(y.size()) * (length(x, -1) + work_per_output);
}

void matmul(const py::array &a, const py::array &b, const py::array &y) {
    // The first axis that is longer than 1, so that each part of y is contiguous.
    py::ssize_t axis = -y.ndim();
    while (axis < -2 && length(y, axis) == 1) axis++;
    // A weight gradient has few rows, each of which is a long sum.
    const size_t rows = length(a, -1) > length(y, -2) ? 48 : slice_rows;
    in_parts(length(y, axis), axis == -2 ? rows : 1, product_work(a, y), [&](const Part &part) {
        run(tach_matmul, strided(part(a, axis)),
            strided(axis == -2 ? py::object(b) : part(b, axis)), out(part(y, axis)));
    });
}

struct AttentionInputs {
    py::array query, key, value;
    size_t heads;
    bool causal;
    Padding padding;

    // Calls `body` with the library's inputs for each part of the batch.
    template <typename Body> void for_each_part(size_t products, const Body &body) const {
        const size_t keys = length(key, 1), work = products * size_t(query.size()) * keys;
        const bool *flags = flags_for(padding, key);
        in_parts(length(query, 0), 1, work, [&](const Part &part) {
            const TensorView q = sliced(part(query, -3)), k = sliced(part(key, -3)),
                             v = sliced(part(value, -3));
            const tach_attention_inputs fields{
                q, k, v, heads, causal, flags ? flags + part.first * keys : nullptr};
            body(&fields, part);
        });
    }
};

struct PackedLinear {
    PackedLinear(handle weight, handle bias) {
        tach_packed_linear *created = nullptr;
        check(tach_packed_linear_create(strided(weight), in(bias), &created));
        packed.reset(created);
    }

    std::unique_ptr<tach_packed_linear, decltype(&tach_packed_linear_free)> packed{
        nullptr, tach_packed_linear_free};
};

void bind_products(py::module_ &module) {
    module.def("matmul", matmul);
    module.def("linear", [](const py::array &x, handle weight, handle bias, int activation,
                            handle residual, const py::array &y) {
        in_parts(length(x, 0), slice_rows, product_work(x, y), [&](const Part &part) {
            run(tach_linear, strided(part(x, -2)), strided(weight), in(bias),
                tach_activation(activation), in(part(residual, -2)), out(part(y, -2)));
        });
    });
    py::class_<PackedLinear>(module, "PackedLinear")
        .def(py::init<handle, handle>())
        .def("forward", [](const PackedLinear &self, const py::array &x, int activation,
                           handle residual, const py::array &y) {
            in_parts(length(x, 0), slice_rows, product_work(x, y), [&](const Part &part) {
                run(tach_packed_linear_forward, self.packed.get(), in(part(x, -2)),
                    tach_activation(activation), in(part(residual, -2)), out(part(y, -2)));
            });
        });
    py::class_<AttentionInputs>(module, "AttentionInputs")
        .def(py::init<py::array, py::array, py::array, size_t, bool, Padding>());
    module.def("attention", [](const AttentionInputs &inputs, handle y, handle log_sum_exp) {
        inputs.for_each_part(2, [&](const tach_attention_inputs *fields, const Part &part) {
            run(tach_attention, fields, out(part(y, -3)), out(part(log_sum_exp, -3)));
        });
    });
    module.def("attention_backward", [](const AttentionInputs &inputs, handle log_sum_exp,
                                        handle grad, handle query_grad, handle key_grad,
                                        handle value_grad) {
        inputs.for_each_part(5, [&](const tach_attention_inputs *fields, const Part &part) {
            run(tach_attention_backward, fields, in(part(log_sum_exp, -3)), sliced(part(grad, -3)),
                out(part(query_grad, -3)), out(part(key_grad, -3)), out(part(value_grad, -3)));
        });
    });
}

void bind_elementwise(py::module_ &module) {
    module.def("binary", [](int op, handle a, handle b, handle y) {
        run(tach_binary, tach_binary_op(op), strided(a), strided(b), out(y));
    });
    module.def("reduce", [](int op, handle x, handle y) {
        run(tach_reduce, tach_reduction(op), in(x), out(y));
    });
    module.def("activate", [](int activation, handle x, handle y) {
        run(tach_activate, tach_activation(activation), in(x), out(y));
    });
    module.def("activate_backward", [](int activation, handle saved, handle grad, handle x_grad) {
        run(tach_activate_backward, tach_activation(activation), in(saved), in(grad), out(x_grad));
    });
    module.def("layer_norm", [](handle x, handle weight, handle bias, float eps, handle y) {
        run(tach_layer_norm, in(x), in(weight), in(bias), eps, out(y));
    });
    module.def("layer_norm_backward", [](handle x, handle weight, float eps, handle grad,
                                         handle x_grad, handle weight_grad, handle bias_grad) {
        run(tach_layer_norm_backward, in(x), in(weight), eps, in(grad), out(x_grad),
            out(weight_grad), out(bias_grad));
    });
    module.def("embedding", [](handle table, const Ids &ids, const py::array &y) {
        run(tach_embedding, in(table), one_for_each_row(ids, y), out(y));
    });
    module.def("embedding_backward", [](const Ids &ids, const py::array &grad, handle table_grad) {
        run(tach_embedding_backward, one_for_each_row(ids, grad), in(grad), out(table_grad));
    });
}

void bind_learning(py::module_ &module) {
    module.def("cross_entropy", [](const py::array &logits, const std::optional<Ids> &labels,
                                   handle probabilities, handle grad) {
        double loss = 0;
        run(tach_cross_entropy, in(logits), labels ? one_for_each_row(*labels, logits) : nullptr,
            in(probabilities), &loss, out(grad));
        return loss;
    });
    module.def("squared_error", [](handle outputs, handle targets, handle grad) {
        double loss = 0;
        run(tach_squared_error, in(outputs), in(targets), &loss, out(grad));
        return loss;
    });
    module.def("adamw_update",
               [](AdamWStep step, handle parameter, handle grad, handle mean, handle square) {
                   const auto [rate, beta1, beta2, eps, decay, count] = step;
                   run(tach_adamw_update, tach_adamw_step{rate, beta1, beta2, eps, decay, count},
                       out(parameter), in(grad), out(mean), out(square));
               });
    module.def("sgd_update", [](SgdStep step, handle parameter, handle grad, handle velocity) {
        const auto [rate, momentum, decay] = step;
        run(tach_sgd_update, tach_sgd_step{rate, momentum, decay}, out(parameter), in(grad),
            out(velocity));
    });
}

} // namespace

void bind_ops(py::module_ &module) {
    bind_products(module);
    bind_elementwise(module);
    bind_learning(module);
}
