// Each function takes its arrays in the order of its C namesake, outputs last.
#include <pybind11/stl.h>

#include <array>
#include <optional>

#include "kernel_scope.h"
#include "tensor_view.h"
#include "unlocked.h"

extern "C" {
#include "ops/transformer_block.h"
}

namespace {

using py::handle;
using Ids = py::array_t<int64_t, py::array::c_style>;
using Padding = std::optional<py::array_t<bool, py::array::c_style>>;
using Norm = std::tuple<handle, handle, float>;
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

struct AttentionInputs {
    AttentionInputs(const py::array &q, const py::array &k, handle v, size_t heads, bool causal,
                    Padding mask)
        : query(sliced(q)), key(sliced(k)), value(sliced(v)), padding(std::move(mask)),
          fields{query, key, value, heads, causal, flags_for(padding, k)} {}

    TensorView query, key, value;
    Padding padding;
    tach_attention_inputs fields;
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

struct Branch {
    Branch(const Norm &norm, const PackedLinear *first, const PackedLinear *second)
        : weight(in(std::get<0>(norm))), bias(in(std::get<1>(norm))),
          fields{weight, bias, std::get<2>(norm), first->packed.get(), second->packed.get()} {}

    TensorView weight, bias;
    tach_branch fields;
};

void transformer_block(const py::array &x, const Norm &norm1, const Norm &norm2,
                       const std::array<const PackedLinear *, 4> &linears, size_t heads,
                       bool causal, const Padding &padding, handle y) {
    const Branch attention(norm1, linears[0], linears[1]), forward(norm2, linears[2], linears[3]);
    const tach_transformer_block block{attention.fields, forward.fields, heads, causal,
                                       flags_for(padding, x)};
    run(tach_transformer_block_forward, &block, in(x), out(y));
}

void bind_products(py::module_ &module) {
    module.def("matmul", [](handle a, handle b, handle y) {
        run(tach_matmul, strided(a), strided(b), out(y));
    });
    module.def("linear",
               [](handle x, handle weight, handle bias, int activation, handle residual, handle y) {
                   run(tach_linear, strided(x), strided(weight), in(bias),
                       tach_activation(activation), in(residual), out(y));
               });
    py::class_<PackedLinear>(module, "PackedLinear")
        .def(py::init<handle, handle>())
        .def("forward",
             [](const PackedLinear &self, handle x, int activation, handle residual, handle y) {
                 run(tach_packed_linear_forward, self.packed.get(), in(x),
                     tach_activation(activation), in(residual), out(y));
             });
    module.def("transformer_block", transformer_block);
    py::class_<AttentionInputs>(module, "AttentionInputs")
        .def(py::init<const py::array &, const py::array &, handle, size_t, bool, Padding>());
    module.def("attention", [](const AttentionInputs &inputs, handle y, handle log_sum_exp) {
        run(tach_attention, &inputs.fields, out(y), out(log_sum_exp));
    });
    module.def("attention_backward",
               [](const AttentionInputs &inputs, handle log_sum_exp, handle grad, handle query_grad,
                  handle key_grad, handle value_grad) {
                   run(tach_attention_backward, &inputs.fields, in(log_sum_exp), sliced(grad),
                       out(query_grad), out(key_grad), out(value_grad));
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
