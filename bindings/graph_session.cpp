#include "graph_session.h"

#include <algorithm>
#include <chrono>

#include "kernel_scope.h"
#include "unlocked.h"

namespace {

// About ten microseconds. Taking the GIL back can cost more than a shorter call does.
constexpr size_t work_worth_releasing_the_gil = 2'000'000;
// About five milliseconds. Shorter calls do not look for Ctrl-C.
constexpr size_t work_worth_checking_signals = size_t(1) << 28U;

// Takes the GIL now and then to run Python's signal handlers, and stops the call if one raises.
struct SignalCheck {
    using Clock = std::chrono::steady_clock;
    PyThreadState *thread = PyThreadState_Get();
    Clock::time_point due = Clock::now() + signal_check_interval;
    bool has_raised = false;

    static bool should_stop(void *context) {
        auto &self = *static_cast<SignalCheck *>(context);
        if (Clock::now() < self.due) return false;
        take_gil(self.thread);
        self.has_raised = PyErr_CheckSignals() != 0;
        PyEval_SaveThread();
        self.due = Clock::now() + signal_check_interval;
        return self.has_raised;
    }
};

py::tuple tuple_of(PyObject *const *items, size_t count) {
    py::tuple tuple(count);
    for (size_t i = 0; i < count; i++) tuple[i] = py::handle(items[i]);
    return tuple;
}

bool share_memory(py::handle a, py::handle b) {
    const auto a_bytes = size_t(py::reinterpret_borrow<py::array>(a).nbytes());
    const auto b_bytes = size_t(py::reinterpret_borrow<py::array>(b).nbytes());
    const auto a_start = uintptr_t(raw(a)->data), b_start = uintptr_t(raw(b)->data);
    return a_start - b_start < b_bytes || b_start - a_start < a_bytes;
}

} // namespace

// A call may release the GIL, and a session serves one at a time.
class GraphSession::Use {
  public:
    explicit Use(GraphSession &session) : is_in_use_(session.is_in_use_) {
        if (is_in_use_) throw std::runtime_error("this stream is running in another thread");
        is_in_use_ = true;
    }
    ~Use() { is_in_use_ = false; }
    Use(const Use &) = delete;
    Use &operator=(const Use &) = delete;

  private:
    bool &is_in_use_;
};

GraphSession::GraphSession(SharedGraph graph, py::object arguments)
    : graph_(std::move(graph)), arguments_(std::move(arguments)),
      input_values_(graph_->input_count), output_values_(graph_->output_count) {
    tach_session *session = nullptr;
    check(tach_session_new(graph_.get(), &session));
    session_.reset(session);
    const auto whole = [&](const tach_named_tensor &port) {
        return port_of(port.tensor, graph_->tensors[port.tensor].rank,
                       graph_->tensors[port.tensor].shape);
    };
    for (size_t i = 0; i < graph_->input_count; i++) inputs_.push_back(whole(graph_->inputs[i]));
    for (size_t i = 0; i < graph_->output_count; i++) outputs_.push_back(whole(graph_->outputs[i]));
    for (size_t i = 0; i < graph_->state_count; i++) {
        const tach_view &view = graph_->states[i].view;
        states_.push_back(port_of(view.tensor, view.rank, view.shape));
    }
    held_sizes_.fill(1);
}

GraphSession::Port GraphSession::port_of(size_t tensor, size_t rank, const tach_size *shape) const {
    return {py::dtype(tach_dtype_names[graph_->tensors[tensor].dtype]), rank, shape, {}};
}

void GraphSession::fit(const size_t *sizes) {
    const size_t axes = graph_->axis_count;
    const int threads = tach_get_num_threads();
    bool is_fitted = threads == fitted_threads_;
    for (size_t i = 0; i < axes; i++) is_fitted &= sizes[i] == fitted_sizes_[i];
    if (is_fitted) return;
    fitted_threads_ = 0;
    check(tach_session_grow(session_.get(), sizes, &fitted_));
    std::copy_n(sizes, axes, fitted_sizes_.begin());
    fitted_threads_ = threads;
}

bool GraphSession::fits(const Port &port, py::handle array) const {
    if (!is_clean_array(numpy_, array, port.dtype) || size_t(raw(array)->nd) != port.rank)
        return false;
    for (size_t i = 0; i < port.rank; i++) {
        if (raw(array)->dimensions[i] != tach_size_value(port.shape[i], fitted_.entries))
            return false;
    }
    return true;
}

// Fits the session to these inputs, if they are clean.
bool GraphSession::takes(PyObject *const *inputs, size_t count) {
    if (count != inputs_.size()) return false;
    Sizes sizes = held_sizes_;
    unsigned seen_axes = 0;
    bool has_formulas = false;
    for (size_t i = 0; i < count; i++) {
        const Port &port = inputs_[i];
        if (!is_clean_array(numpy_, inputs[i], port.dtype) ||
            size_t(raw(inputs[i])->nd) != port.rank)
            return false;
        for (size_t axis = 0; axis < port.rank; axis++) {
            const Py_ssize_t length = raw(inputs[i])->dimensions[axis];
            const auto entry = size_t(port.shape[axis] - TACH_FIRST_ENTRY);
            if (tach_is_fixed(port.shape[axis])) {
                if (length != port.shape[axis]) return false;
            } else if (entry < graph_->axis_count) {
                if ((seen_axes >> entry & 1U) && sizes[entry] != size_t(length)) return false;
                sizes[entry] = size_t(length);
                seen_axes |= 1U << entry;
            } else {
                has_formulas = true;
            }
        }
        input_values_[i] = raw(inputs[i])->data;
    }
    fit(sizes.data());
    for (size_t i = 0; has_formulas && i < count; i++) {
        if (!fits(inputs_[i], inputs[i])) return false;
    }
    return true;
}

py::object GraphSession::new_array(const Port &port) const {
    std::array<Py_intptr_t, TACH_GRAPH_MAX_RANK> shape{};
    for (size_t i = 0; i < port.rank; i++)
        shape[i] = tach_size_value(port.shape[i], fitted_.entries);
    return owned(numpy_.PyArray_NewFromDescr_(numpy_.PyArray_Type_, port.dtype.inc_ref().ptr(),
                                              int(port.rank), shape.data(), nullptr, nullptr, 0,
                                              nullptr));
}

py::object GraphSession::result_for(Port &port) {
    for (const py::object &recent : port.recent) {
        if (recent && is_abandoned(recent) && fits(port, recent) && is_writable(recent))
            return recent;
    }
    py::object result = new_array(port);
    if (size_t(py::reinterpret_borrow<py::array>(result).nbytes()) <= most_bytes_kept)
        port.recent[port.made++ % port.recent.size()] = result;
    return result;
}

bool GraphSession::can_write(PyObject *const *arrays, size_t count, PyObject *const *inputs) const {
    if (count != outputs_.size()) return false;
    for (size_t i = 0; i < count; i++) {
        const auto overlaps = [&](PyObject *other) { return share_memory(arrays[i], other); };
        if (!fits(outputs_[i], arrays[i]) || !is_writable(arrays[i]) ||
            std::any_of(inputs, inputs + inputs_.size(), overlaps) ||
            std::any_of(arrays, arrays + i, overlaps))
            return false;
    }
    return true;
}

// A tuple of the arrays to write to.
py::object GraphSession::checked_out(py::handle out, PyObject *const *inputs) const {
    py::tuple arrays = PyTuple_CheckExact(out.ptr()) ? py::reinterpret_borrow<py::tuple>(out)
                                                     : py::tuple(py::make_tuple(out));
    if (can_write(PySequence_Fast_ITEMS(arrays.ptr()), arrays.size(), inputs))
        return std::move(arrays);
    py::list shapes;
    for (const Port &port : outputs_) {
        py::tuple shape(port.rank);
        for (size_t i = 0; i < port.rank; i++)
            shape[i] = tach_size_value(port.shape[i], fitted_.entries);
        shapes.append(shape);
    }
    return call_python(arguments_.attr("out"), out, shapes, tuple_of(inputs, inputs_.size()));
}

void GraphSession::execute() {
    const KernelScope scope;
    const auto run = [&](const tach_stop_check *stop_check) {
        return tach_session_execute(session_.get(), input_values_.data(), output_values_.data(),
                                    stop_check);
    };
    if (fitted_.work < work_worth_releasing_the_gil) return check(run(nullptr));
    if (fitted_.work < work_worth_checking_signals || !handles_signals())
        return check(unlocked([&] { return run(nullptr); }));
    SignalCheck signals;
    const tach_stop_check stop_check = {SignalCheck::should_stop, &signals};
    const tach_status status = unlocked([&] { return run(&stop_check); });
    if (signals.has_raised) throw py::error_already_set();
    check(status);
}

py::object GraphSession::call(PyObject *const *inputs, size_t count, py::handle out, bool as_list) {
    const Use use(*this);
    py::object converted;
    if (!takes(inputs, count)) {
        converted = call_python(arguments_.attr("inputs"), tuple_of(inputs, count));
        inputs = PySequence_Fast_ITEMS(converted.ptr());
        if (!takes(inputs, py::len(converted)))
            throw py::type_error("the inputs do not fit the graph");
    }
    const py::object given = out.is_none() ? py::object() : checked_out(out, inputs);
    const auto output_count = Py_ssize_t(outputs_.size());
    const bool is_alone = output_count == 1 && !as_list;
    py::object result;
    if (!is_alone) result = owned(as_list ? PyList_New(output_count) : PyTuple_New(output_count));
    for (size_t i = 0; i < outputs_.size(); i++) {
        py::object array =
            given ? py::reinterpret_borrow<py::object>(PySequence_Fast_ITEMS(given.ptr())[i])
                  : result_for(outputs_[i]);
        output_values_[i] = raw(array)->data;
        if (is_alone) {
            result = std::move(array);
        } else {
            PySequence_Fast_ITEMS(result.ptr())[i] = array.release().ptr();
        }
    }
    execute();
    if (!states_.empty()) held_sizes_ = fitted_sizes_;
    return result;
}

void GraphSession::reset() {
    const Use use(*this);
    tach_session_reset(session_.get());
    held_sizes_.fill(1);
}

py::list GraphSession::get_state() {
    const Use use(*this);
    fit(held_sizes_.data());
    py::list arrays;
    std::vector<void *> values;
    for (const Port &port : states_) {
        const py::object array = new_array(port);
        arrays.append(array);
        values.push_back(raw(array)->data);
    }
    check(tach_read_state(session_.get(), values.data()));
    return arrays;
}

void GraphSession::set_state(const py::sequence &arrays, const std::vector<size_t> &sizes) {
    const Use use(*this);
    const py::tuple held(arrays);
    if (held.size() != states_.size() || sizes.size() != graph_->axis_count)
        throw py::type_error(
            "set_state takes an array for each state, and a size for each free axis");
    fit(sizes.data());
    std::vector<const void *> values;
    for (const py::handle array : held) {
        if (!fits(states_[values.size()], array))
            throw py::type_error("the state does not fit the graph");
        values.push_back(raw(array)->data);
    }
    tach_write_state(session_.get(), values.data());
    held_sizes_ = fitted_sizes_;
}
