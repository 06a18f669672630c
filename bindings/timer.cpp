// Implements the Timer of backend/recording/protocol.py. It is a plain CPython type, since
// pybind11's dispatch would cost several times as much as the region.
#include <cstring>
#include <utility>

#include "recorder.h"
#include "unlocked.h"

namespace {

// An NVTX tool shows push/pop ranges nested, but only start/end ranges may overlap.
enum class Range { none, on_stack, overlapping };
enum class Phase { idle, running, paused };

class Region {
  public:
    py::object name;
    // Null in a kernel's region, which goes to the profiler of the innermost frame.
    py::object recorder_owner;
    const Recorder *recorder = nullptr;
    uint64_t flops = 0, bytes = 0;

    ~Region() {
        if (frame_) close_frame(frame_);
        if (range_ == Range::overlapping) tach_nvtx_end(range_id_);
    }

    void start(Range range) {
        if (phase_ != Phase::idle) refuse("is already running");
        if (!name) throw py::type_error("Timer.__init__ was not called");
        text_ = PyUnicode_AsUTF8(name.ptr());
        if (!text_) throw py::error_already_set();
        open();
        elapsed_ns_ = 0;
        forks_ = tach_fork_count();
        begin_interval(range);
    }

    void stop() {
        if (phase_ == Phase::idle) refuse("is not running: start it before you stop it");
        if (phase_ == Phase::running) end_interval();
        phase_ = Phase::idle;
        if (is_counted())
            tach_count_call(updated_path(as_frame(frame_)), elapsed_ns_, flops, bytes);
        if (frame_) close_frame(std::exchange(frame_, {}));
        other_frames_ = {};
    }

    void resume(Range range) {
        if (phase_ == Phase::paused) {
            other_frames_ = swap_frames(other_frames_);
            begin_interval(range);
            return;
        }
        py::object callers_frames = current_frames();
        start(range);
        other_frames_ = std::move(callers_frames);
    }

    void pause() {
        if (phase_ != Phase::running || !other_frames_) refuse("was not resumed");
        end_interval();
        phase_ = Phase::paused;
        other_frames_ = swap_frames(other_frames_);
    }

    double elapsed_s() const {
        return double(elapsed_ns_ + (phase_ == Phase::running ? tach_ns_since(start_ns_) : 0)) /
               1e9;
    }

    bool is_idle() const { return phase_ == Phase::idle; }

    [[noreturn]] void refuse(const char *reason) const {
        const py::object error = py::module_::import("tensortach.base.errors").attr("InputError");
        PyErr_Format(error.ptr(), "the timer %R %s", name ? name.ptr() : Py_None, reason);
        throw py::error_already_set();
    }

  private:
    void open() {
        if (recorder) {
            tach_profiler *profiler = recorder->profiler.get();
            if (!tach_profiler_is_enabled(profiler)) return;
            frame_ = open_frame(recorder->profiler, text_, path_here(profiler, text_));
            return;
        }
        const Frame *outer = innermost_frame();
        if (outer && tach_reports_kernels(outer->path))
            frame_ = open_frame(outer->profiler, text_, tach_child_path(outer->path, text_));
    }

    bool is_counted() const { return frame_ && forks_ == tach_fork_count(); }

    void begin_interval(Range range) {
        range_ = range;
        if (range == Range::on_stack) tach_nvtx_push(text_);
        if (range == Range::overlapping) range_id_ = tach_nvtx_start(text_);
        phase_ = Phase::running;
        start_ns_ = tach_now_ns();
    }

    void end_interval() {
        const uint64_t ns = tach_ns_since(start_ns_);
        elapsed_ns_ += ns;
        if (is_counted()) tach_trace_interval(as_frame(frame_)->path, start_ns_, ns);
        if (range_ == Range::on_stack) tach_nvtx_pop();
        if (range_ == Range::overlapping) tach_nvtx_end(range_id_);
        range_ = Range::none;
    }

    const char *text_ = nullptr;
    py::object frame_;
    // The caller's open frames while this runs, and this region's own while it is paused.
    py::object other_frames_;
    uint64_t start_ns_ = 0, elapsed_ns_ = 0, range_id_ = 0;
    unsigned forks_ = 0;
    Phase phase_ = Phase::idle;
    Range range_ = Range::none;
};

struct Timer {
    PyObject object;
    Region region;
};

PyTypeObject *timer_type, *recorder_type;
PyObject *recorder_attribute;

Region &region_of(PyObject *timer) { return reinterpret_cast<Timer *>(timer)->region; }

Range range_that(bool may_overlap) {
    if (!tach_nvtx_attach()) return Range::none;
    return may_overlap ? Range::overlapping : Range::on_stack;
}

Range range_for_block() {
    if (!tach_nvtx_attach()) return Range::none;
    const py::handle caller = reinterpret_cast<PyObject *>(PyEval_GetFrame());
    if (!caller) return Range::on_stack;
    const py::object may_overlap =
        py::module_::import("tensortach.backend.recording.overlap").attr("block_may_overlap");
    return range_that(call_python(may_overlap, caller).is(py::handle(Py_True)));
}

bool is_clean_name(PyObject *name) {
    Py_ssize_t length = 0;
    const char *text =
        PyUnicode_CheckExact(name) ? PyUnicode_AsUTF8AndSize(name, &length) : nullptr;
    if (!text) PyErr_Clear();
    return text && length <= TACH_MAX_NAME_BYTES && std::strlen(text) == size_t(length);
}

// Returns a new reference to a Profiler's recorder, or null for any other object.
PyObject *recorder_of(py::handle profiler) {
    PyObject *recorder = PyObject_GetAttr(profiler.ptr(), recorder_attribute);
    if (!recorder) PyErr_Clear();
    return recorder;
}

PyObject *global_recorder(py::handle timer) {
    static PyObject *recorder = nullptr;
    if (!recorder) recorder = recorder_of(call_python(timer.attr("_global_profiler")));
    return Py_XNewRef(recorder);
}

// This cast avoids pybind11's type lookup.
const Recorder *unwrapped(py::handle recorder) {
    if (Py_TYPE(recorder.ptr()) != recorder_type) throw py::type_error("expected a Profiler");
    return reinterpret_cast<py::detail::instance *>(recorder.ptr())
        ->get_value_and_holder()
        .value_ptr<Recorder>();
}

// `Timer(name)` and `Timer(profiler, name)` are handled here. Python converts or refuses any other
// arguments.
void set_up(py::handle self, PyObject *arguments, PyObject *keywords) {
    Region &region = region_of(self.ptr());
    if (!region.is_idle()) region.refuse("is already running");
    const Py_ssize_t count = keywords ? 0 : PyTuple_GET_SIZE(arguments);
    py::object recorder, name;
    if ((count == 1 || count == 2) && is_clean_name(PyTuple_GET_ITEM(arguments, count - 1))) {
        name = py::reinterpret_borrow<py::object>(PyTuple_GET_ITEM(arguments, count - 1));
        recorder = py::reinterpret_steal<py::object>(
            count == 2 ? recorder_of(PyTuple_GET_ITEM(arguments, 0)) : global_recorder(self));
    }
    if (!recorder) {
        const py::object convert = self.attr("_arguments");
        const py::tuple converted = owned(
            hang_if_exiting([&] { return PyObject_Call(convert.ptr(), arguments, keywords); }));
        recorder = converted[0];
        name = converted[1];
    }
    region.recorder = unwrapped(recorder);
    region.recorder_owner = std::move(recorder);
    region.name = std::move(name);
}

int initialize(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *done = guarded([&] {
        set_up(self, arguments, keywords);
        return py::none();
    });
    Py_XDECREF(done);
    return done ? 0 : -1;
}

PyObject *allocate(PyTypeObject *type, PyObject *, PyObject *) {
    PyObject *self = type->tp_alloc(type, 0);
    if (self) new (&region_of(self)) Region;
    return self;
}

void deallocate_timer(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    region_of(self).~Region();
    type->tp_free(self);
    Py_DECREF(type);
}

PyObject *started(PyObject *self, Range (*range)()) {
    return guarded([&] {
        region_of(self).start(range());
        return py::reinterpret_borrow<py::object>(self);
    });
}

PyObject *enter(PyObject *self, PyObject *) { return started(self, range_for_block); }

PyObject *start(PyObject *self, PyObject *) {
    return started(self, [] { return range_that(true); });
}

PyObject *leave(PyObject *self, PyObject *const *, Py_ssize_t) {
    return guarded([&] {
        if (!region_of(self).is_idle()) region_of(self).stop();
        return py::none();
    });
}

PyObject *stop(PyObject *self, PyObject *) {
    return guarded([&] {
        region_of(self).stop();
        return py::float_(region_of(self).elapsed_s());
    });
}

PyObject *resume(PyObject *self, PyObject *may_overlap) {
    return guarded([&] {
        region_of(self).resume(range_that(may_overlap == Py_True));
        return py::none();
    });
}

PyObject *pause_timer(PyObject *self, PyObject *) {
    return guarded([&] {
        region_of(self).pause();
        return py::none();
    });
}

PyObject *elapsed_s(PyObject *self, void *) {
    return PyFloat_FromDouble(region_of(self).elapsed_s());
}

py::object kernel_timer(const py::str &name, uint64_t flops, uint64_t bytes) {
    if (!innermost_frame() && !tach_nvtx_attach()) return py::none();
    tach_clock_start();
    py::object timer = owned(allocate(timer_type, nullptr, nullptr));
    Region &region = region_of(timer.ptr());
    region.name = name;
    region.flops = flops;
    region.bytes = bytes;
    return timer;
}

} // namespace

void bind_timer(py::module_ &module) {
    static PyMethodDef methods[] = {
        {"__enter__", enter, METH_NOARGS, nullptr},
        {"__exit__", as_method(leave), METH_FASTCALL, nullptr},
        {"start", start, METH_NOARGS, "start($self)\n--\n\nOpen the region, and return the timer."},
        {"stop", stop, METH_NOARGS, "stop($self)\n--\n\nRecord the region; return its seconds."},
        {"_resume", resume, METH_O, nullptr},
        {"_pause", pause_timer, METH_NOARGS, nullptr},
        {}};
    static PyGetSetDef properties[] = {
        {"elapsed_s", elapsed_s, nullptr, "The seconds so far, or of the latest run.", nullptr},
        {}};
    PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void *>(allocate)},
                           {Py_tp_init, reinterpret_cast<void *>(initialize)},
                           {Py_tp_dealloc, reinterpret_cast<void *>(deallocate_timer)},
                           {Py_tp_methods, methods},
                           {Py_tp_getset, properties},
                           {}};
    PyType_Spec spec = {"tensortach.backend._core.Timer", sizeof(Timer), 0, Py_TPFLAGS_BASETYPE,
                        slots};
    const py::object type = owned(PyType_FromSpec(&spec));
    timer_type = reinterpret_cast<PyTypeObject *>(type.inc_ref().ptr());
    recorder_attribute = owned(PyUnicode_InternFromString("_recorder")).release().ptr();
    recorder_type = reinterpret_cast<PyTypeObject *>(py::type::of<Recorder>().release().ptr());
    module.attr("Timer") = type;
    module.def("kernel_timer", kernel_timer);
}
