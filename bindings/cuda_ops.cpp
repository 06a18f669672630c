// Each function takes its CudaArrays in the order of the C function, outputs last.
#include "tensortach/cuda_ops.h"

#include <string>
#include <tuple>

#include "kernel_scope.h"
#include "unlocked.h"

namespace {

using py::handle;
using AdamWStep = std::tuple<double, double, double, double, double, uint64_t>;
using SgdStep = std::tuple<double, double, double>;

enum class Layout { any_strides, last_axis_whole, row_major };

// An empty array has no address, and the library treats null as an error.
template <typename T> T *items_of(handle array) {
    static T never_read;
    T *items = values_of<T>(array);
    return items ? items : &never_read;
}

// A float32 array, or None for a null tensor. An input in another layout is copied.
class DeviceView {
  public:
    DeviceView(handle array, Layout layout, bool is_input) {
        if (array.is_none() || view(array, layout)) return;
        if (!is_input) throw py::value_error("an output must be a float32 array on the GPU");
        copy_ = call_python(py::object(array.attr("astype")), "float32");
        view(copy_, layout);
    }

    operator tach_tensor *() const { return tensor_.get(); }

  private:
    bool view(handle array, Layout layout) {
        if (array.attr("dtype").attr("itemsize").cast<size_t>() != sizeof(float)) return false;
        const py::tuple lengths = array.attr("shape"), steps = array.attr("strides");
        const size_t rank = lengths.size();
        if (rank > TACH_MAX_RANK) {
            throw py::value_error("arithmetic on the GPU takes tensors of at most 8 axes");
        }
        size_t shape[TACH_MAX_RANK] = {}, strides[TACH_MAX_RANK] = {}, size = 1;
        for (size_t axis = rank; axis--; size *= shape[axis]) {
            shape[axis] = lengths[axis].cast<size_t>();
            const auto stride = shape[axis] > 1 ? steps[axis].cast<int64_t>() : int64_t(size);
            const bool has_no_gaps = layout == Layout::row_major ||
                                     (layout == Layout::last_axis_whole && axis + 1 == rank);
            strides[axis] = size_t(stride);
            if (size && (stride < 0 || (has_no_gaps && strides[axis] != size))) return false;
        }
        tach_tensor *tensor = nullptr;
        check(tach_tensor_view(items_of<float>(array), rank, shape, size ? strides : nullptr,
                               &tensor));
        tensor_.reset(tensor);
        return true;
    }

    py::object copy_;
    std::unique_ptr<tach_tensor, decltype(&tach_tensor_free)> tensor_{nullptr, tach_tensor_free};
};

DeviceView in(handle array) { return {array, Layout::row_major, true}; }
DeviceView strided(handle array) { return {array, Layout::any_strides, true}; }
DeviceView sliced(handle array) { return {array, Layout::last_axis_whole, true}; }
DeviceView out(handle array) { return {array, Layout::any_strides, false}; }

// The call releases the GIL, since a launch waits once the stream's queue is full.
template <typename Function, typename... Arguments>
void run(Function function, const Arguments &...arguments) {
    const KernelScope scope;
    check(unlocked([&] { return function(arguments..., nullptr); }));
}

// From the fields of ops_protocol.Attention, whose padding is row-major.
struct AttentionInputs {
    explicit AttentionInputs(const py::tuple &given)
        : query(sliced(given[0])), key(sliced(given[1])), value(sliced(given[2])),
          fields{query,
                 key,
                 value,
                 given[3].cast<size_t>(),
                 given[4].cast<bool>(),
                 values_of<bool>(given[5])} {}

    DeviceView query, key, value;
    tach_attention_inputs fields;
};

void bind_products(py::module_ &module) {
    module.def("set_cublaslt_path",
               [](const std::string &path) { check(tach_cuda_set_cublaslt_path(path.c_str())); });
    module.def("cublaslt_version", tach_cuda_cublaslt_version);
    module.def("set_tf32", tach_cuda_set_tf32);
    module.def("matmul", [](handle a, handle b, handle y) {
        run(tach_cuda_matmul, strided(a), strided(b), out(y));
    });
    module.def("linear",
               [](handle x, handle weight, handle bias, int activation, handle residual, handle y) {
                   run(tach_cuda_linear, strided(x), strided(weight), in(bias),
                       tach_activation(activation), in(residual), out(y));
               });
    module.def("attention", [](const py::tuple &given, handle y, handle log_sum_exp) {
        const AttentionInputs inputs(given);
        run(tach_cuda_attention, &inputs.fields, out(y), out(log_sum_exp));
    });
    module.def("attention_backward", [](const py::tuple &given, handle log_sum_exp, handle grad,
                                        handle query_grad, handle key_grad, handle value_grad) {
        const AttentionInputs inputs(given);
        run(tach_cuda_attention_backward, &inputs.fields, in(log_sum_exp), sliced(grad),
            out(query_grad), out(key_grad), out(value_grad));
    });
}

void bind_elementwise(py::module_ &module) {
    module.def("binary", [](int op, handle a, handle b, handle y) {
        run(tach_cuda_binary, tach_binary_op(op), strided(a), strided(b), out(y));
    });
    module.def("unary", [](int op, handle x, handle y) {
        run(tach_cuda_unary, tach_unary_op(op), strided(x), out(y));
    });
    module.def("power", [](handle x, float exponent, handle y) {
        run(tach_cuda_power, strided(x), exponent, out(y));
    });
    module.def("reduce", [](int op, handle x, handle y) {
        run(tach_cuda_reduce, tach_reduction(op), in(x), out(y));
    });
    module.def("activate", [](int activation, handle x, handle y) {
        run(tach_cuda_activate, tach_activation(activation), in(x), out(y));
    });
    module.def("activate_backward", [](int activation, handle saved, handle grad, handle x_grad) {
        run(tach_cuda_activate_backward, tach_activation(activation), in(saved), in(grad),
            out(x_grad));
    });
    module.def("layer_norm", [](handle x, handle weight, handle bias, float eps, handle y) {
        run(tach_cuda_layer_norm, in(x), in(weight), in(bias), eps, out(y));
    });
    module.def("layer_norm_backward", [](handle x, handle weight, float eps, handle grad,
                                         handle x_grad, handle weight_grad, handle bias_grad) {
        run(tach_cuda_layer_norm_backward, in(x), in(weight), eps, in(grad), out(x_grad),
            out(weight_grad), out(bias_grad));
    });
    module.def("embedding", [](handle table, handle ids, handle y) {
        run(tach_cuda_embedding, in(table), items_of<int64_t>(ids), out(y));
    });
    module.def("embedding_backward", [](handle ids, handle grad, handle table_grad) {
        run(tach_cuda_embedding_backward, items_of<int64_t>(ids), in(grad), out(table_grad));
    });
}

void bind_learning(py::module_ &module) {
    module.def("cross_entropy",
               [](handle logits, handle labels, handle probabilities, handle loss, handle grad) {
                   run(tach_cuda_cross_entropy, in(logits), values_of<int64_t>(labels),
                       in(probabilities), values_of<double>(loss), out(grad));
               });
    module.def("squared_error", [](handle outputs, handle targets, handle loss, handle grad) {
        run(tach_cuda_squared_error, in(outputs), in(targets), values_of<double>(loss), out(grad));
    });
    module.def("adamw_update", [](AdamWStep step, handle parameter, handle grad, handle mean,
                                  handle square) {
        const auto [rate, beta1, beta2, eps, decay, count] = step;
        run(tach_cuda_adamw_update, tach_adamw_step{rate, beta1, beta2, eps, decay, count},
            out(parameter), in(grad), out(mean), out(square));
    });
    module.def("sgd_update", [](SgdStep step, handle parameter, handle grad, handle velocity) {
        const auto [rate, momentum, decay] = step;
        run(tach_cuda_sgd_update, tach_sgd_step{rate, momentum, decay}, out(parameter), in(grad),
            out(velocity));
    });
}

} // namespace

void bind_cuda_ops(py::module_ module) {
    bind_products(module);
    bind_elementwise(module);
    bind_learning(module);
}
