// A graph's engine and its streams, as backend/protocol.py states them. A small model runs in less
// time than pybind11 takes to dispatch a call, so `call` and `run` use CPython's own convention.
#include <pybind11/stl.h>

#include <cstring>
#include <string>

#include "graph_session.h"
#include "raw_calls.h"
#include "unlocked.h"

extern "C" {
#include "graph/sizes.h"
#include "model_file/graph_description.h"
}

namespace {

// The arguments of a METH_FASTCALL | METH_KEYWORDS function.
struct CallArguments {
    PyObject *const *values;
    size_t positional;
    PyObject *keywords;

    // Finds each keyword among `names`, and puts its value in the same place in `found`.
    template <size_t N>
    void read_keywords(const std::array<const char *, N> &names,
                       std::array<py::handle, N> &found) const {
        for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); k++) {
            PyObject *name = PyTuple_GET_ITEM(keywords, k);
            size_t i = 0;
            while (i < N && PyUnicode_CompareWithASCIIString(name, names[i]) != 0) i++;
            if (i == N)
                throw py::type_error("unknown argument " + py::repr(name).cast<std::string>());
            found[i] = values[positional + size_t(k)];
        }
    }
};

class GraphEngine {
  public:
    GraphEngine(const py::bytes &description, py::dict constants, py::object arguments)
        : description_(description), constants_(std::move(constants)),
          arguments_(std::move(arguments)) {}

    void prepare(py::handle precision) { loaded_at(precision); }

    std::shared_ptr<GraphSession> stream(py::handle precision) {
        return std::make_shared<GraphSession>(loaded_at(precision).graph, arguments_);
    }

    py::object call(const CallArguments &given) {
        std::array<py::handle, 2> found = {float32_, Py_None};
        given.read_keywords<2>({"precision", "out"}, found);
        return call_on(loaded_at(found[0]), given.values, given.positional, found[1], false);
    }

    py::object run(const CallArguments &given) {
        std::array<py::handle, 2> found = {given.positional > 0 ? given.values[0] : nullptr,
                                           given.positional > 1 ? given.values[1] : float32_.ptr()};
        given.read_keywords<2>({"feed", "precision"}, found);
        if (!found[0] || given.positional > 2)
            throw py::type_error("run() takes feed and precision");
        Loaded &loaded = loaded_at(found[1]);
        const py::object inputs = in_order(found[0]);
        return call_on(loaded, PySequence_Fast_ITEMS(inputs.ptr()),
                       size_t(PyTuple_GET_SIZE(inputs.ptr())), Py_None, true);
    }

  private:
    struct Loaded {
        py::object name; // the string that last named this precision
        SharedGraph graph;
        // A call takes one and puts it back, both under the GIL.
        std::vector<std::unique_ptr<GraphSession>> idle_sessions;
    };

    Loaded &loaded_at(py::handle precision) {
        for (Loaded &loaded : loaded_) {
            if (precision.is(loaded.name)) return loaded;
        }
        const py::object index_of =
            py::module_::import("tensortach.backend.arguments").attr("precision_index");
        const auto index = call_python(index_of, precision).cast<size_t>();
        Loaded &loaded = loaded_.at(index);
        if (!loaded.graph) loaded.graph = load(tach_precision(index));
        loaded.name = py::reinterpret_borrow<py::object>(precision);
        return loaded;
    }

    SharedGraph load(tach_precision precision) {
        tach_graph *described = nullptr;
        const tach_json text = {description_.data(), description_.data() + description_.size()};
        const tach_status status = tach_describe_graph(text, precision, &described);
        SharedGraph graph(described, tach_graph_free);
        check(status);
        std::vector<py::object> arrays(graph->tensor_count);
        for (size_t i = 0; i < graph->tensor_count; i++) {
            if (graph->tensors[i].role == TACH_ROLE_CONSTANT)
                arrays[i] = constant(i, graph->tensors[i]);
        }
        const auto read = [](const void *context, size_t tensor, void *into) {
            const auto array =
                py::reinterpret_borrow<py::array>(static_cast<const py::object *>(context)[tensor]);
            std::memcpy(into, array.data(), size_t(array.nbytes()));
            return TACH_OK;
        };
        const tach_constants constants = {read, arrays.data()};
        check(tach_finish_graph(graph.get(), &constants));
        for (size_t i = input_names_.size(); i < graph->input_count; i++)
            input_names_.emplace_back(graph->inputs[i].name);
        return graph;
    }

    py::array constant(size_t index, const tach_graph_tensor &tensor) const {
        const py::array array =
            call_python(py::module_::import("numpy").attr("ascontiguousarray"),
                        constants_[py::int_(index)], tach_dtype_names[tensor.dtype]);
        if (size_t(array.size()) != tach_constant_length(&tensor))
            throw py::value_error("constant " + std::to_string(index) + " does not fit its shape");
        return array;
    }

    // A tuple of the feed's values. Python has the words for a feed with other names.
    py::object in_order(py::handle feed) const {
        const auto count = Py_ssize_t(input_names_.size());
        bool is_whole = PyDict_CheckExact(feed.ptr()) && PyDict_GET_SIZE(feed.ptr()) == count;
        py::object inputs = owned(PyTuple_New(count));
        for (Py_ssize_t i = 0; is_whole && i < count; i++) {
            const py::handle value = PyDict_GetItem(feed.ptr(), input_names_[size_t(i)].ptr());
            is_whole = bool(value);
            PyTuple_SET_ITEM(inputs.ptr(), i, value.inc_ref().ptr());
        }
        return is_whole ? inputs : call_python(arguments_.attr("feed"), feed);
    }

    py::object call_on(Loaded &loaded, PyObject *const *inputs, size_t count, py::handle out,
                       bool as_list) {
        auto &idle = loaded.idle_sessions;
        if (idle.empty()) idle.push_back(std::make_unique<GraphSession>(loaded.graph, arguments_));
        std::unique_ptr<GraphSession> session = std::move(idle.back());
        idle.pop_back();
        if (loaded.graph->state_count > 0) session->reset();
        py::object result = session->call(inputs, count, out, as_list);
        idle.push_back(std::move(session));
        return result;
    }

    std::string description_;
    py::dict constants_;
    py::object arguments_;
    std::vector<py::str> input_names_;
    std::array<Loaded, 3> loaded_;
    py::object float32_ = owned(PyUnicode_InternFromString("float32"));
};

py::object call_engine(GraphEngine &engine, const CallArguments &given) {
    return engine.call(given);
}
py::object run_feed(GraphEngine &engine, const CallArguments &given) { return engine.run(given); }

py::object call_stream(GraphSession &session, const CallArguments &given) {
    std::array<py::handle, 1> out = {Py_None};
    given.read_keywords<1>({"out"}, out);
    return session.call(given.values, given.positional, out[0], false);
}

// A builtin function that calls `body` on `owner`, and keeps `owner` alive.
template <typename Owner, py::object (*body)(Owner &, const CallArguments &)>
py::object raw_function(const std::shared_ptr<Owner> &owner) {
    using Held = std::shared_ptr<Owner>;
    PyObject *(*const entry)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *) =
        [](PyObject *capsule, PyObject *const *values, Py_ssize_t count, PyObject *keywords) {
            Owner &self = **static_cast<Held *>(PyCapsule_GetPointer(capsule, nullptr));
            return guarded([&] { return body(self, {values, size_t(count), keywords}); });
        };
    static PyMethodDef method = {"call",
                                 reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)),
                                 METH_FASTCALL | METH_KEYWORDS, nullptr};
    auto held = std::make_unique<Held>(owner);
    const py::capsule capsule(held.get(),
                              [](void *pointer) { delete static_cast<Held *>(pointer); });
    std::ignore = held.release();
    return owned(PyCFunction_New(&method, capsule.ptr()));
}

} // namespace

void bind_graph(py::module_ &module) {
    py::class_<GraphSession, std::shared_ptr<GraphSession>>(module, "GraphStream")
        .def_property_readonly("call", raw_function<GraphSession, call_stream>)
        .def("reset", &GraphSession::reset)
        .def("get_state", &GraphSession::get_state)
        .def("set_state", &GraphSession::set_state);
    py::class_<GraphEngine, std::shared_ptr<GraphEngine>>(module, "GraphEngine")
        .def(py::init<const py::bytes &, py::dict, py::object>())
        .def_property_readonly("call", raw_function<GraphEngine, call_engine>)
        .def_property_readonly("run", raw_function<GraphEngine, run_feed>)
        .def("prepare", &GraphEngine::prepare)
        .def("stream", &GraphEngine::stream);
}
