// Runs one session of a graph on NumPy arrays. Whatever is not a clean array goes to Python, to be
// converted or refused.
#ifndef TACH_BINDINGS_GRAPH_SESSION_H
#define TACH_BINDINGS_GRAPH_SESSION_H

#include <array>
#include <memory>
#include <vector>

#include "raw_array.h"

extern "C" {
#include "graph/host.h"
}

using SharedGraph = std::shared_ptr<tach_graph>;

class GraphSession {
  public:
    // `arguments` is the graph's GraphArguments, from backend/graph_arguments.py.
    GraphSession(SharedGraph graph, py::object arguments);

    // Gives the outputs: in a list, or else alone or in a tuple. `out` may be None.
    py::object call(PyObject *const *inputs, size_t count, py::handle out, bool as_list);

    void reset();
    py::list get_state();
    void set_state(const py::sequence &arrays, const std::vector<size_t> &sizes);

  private:
    using Sizes = std::array<size_t, TACH_GRAPH_MAX_AXES>;
    class Use;

    struct Port {
        py::dtype dtype;
        size_t rank;
        const tach_size *shape;
        // Two, because in `y = graph(x)` the last result lives until the next has been returned.
        std::array<py::object, 2> recent;
        size_t made = 0;
    };

    Port port_of(size_t tensor, size_t rank, const tach_size *shape) const;
    bool takes(PyObject *const *inputs, size_t count);
    void fit(const size_t *sizes);
    bool fits(const Port &port, py::handle array) const;
    py::object new_array(const Port &port) const;
    py::object result_for(Port &port);
    bool can_write(PyObject *const *arrays, size_t count, PyObject *const *inputs) const;
    py::object checked_out(py::handle out, PyObject *const *inputs) const;
    void execute();

    SharedGraph graph_;
    std::unique_ptr<tach_session, decltype(&tach_session_free)> session_{nullptr,
                                                                         tach_session_free};
    py::object arguments_;
    const py::detail::npy_api &numpy_ = py::detail::npy_api::get();
    std::vector<Port> inputs_, outputs_, states_;
    std::vector<const void *> input_values_;
    std::vector<void *> output_values_;
    // The sizes of the latest call that succeeded. They last for the axes that no input has.
    Sizes held_sizes_{};
    Sizes fitted_sizes_{};
    tach_fitted fitted_{};
    int fitted_threads_ = 0; // 0 while the session is fitted to nothing
    bool is_in_use_ = false;
};

#endif
