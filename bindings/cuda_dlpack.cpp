// Memory on the GPU, borrowed from other libraries and lent to them.
#include <deque>
#include <memory>
#include <type_traits>
#include <vector>

#include "cuda_buffer.h"
#include "dlpack_abi.h"
#include "unlocked.h"

extern "C" {
#include "cuda/sharing/fence.h"
}

namespace {

// A tensor that we have borrowed from another library. The GIL guards all loans.
struct Loan {
    void *managed;
    void (*give_back)(void *managed);
    size_t bytes;
    tach_cuda_fence last_use;
};

// Loans that Python has dropped while our queued work may still use them, oldest first. Never
// destroyed: at exit their owners may be gone.
std::deque<Loan> &dropped = *new std::deque<Loan>; // NOLINT(*-throwing-static-initialization)
size_t dropped_bytes;

// A loop that runs ahead of the GPU keeps no more than this from the owners' allocators.
constexpr size_t most_dropped = 64, most_dropped_bytes = size_t(1) << 30;

// A loan leaves the list before it is returned, since other threads run during a wait and a deleter
// may drop more loans.
Loan take_oldest() {
    const Loan loan = dropped.front();
    dropped.pop_front();
    dropped_bytes -= loan.bytes;
    return loan;
}

void return_finished() {
    while (!dropped.empty() && tach_cuda_fence_passed(&dropped.front().last_use)) {
        const Loan loan = take_oldest();
        tach_cuda_fence_finish(loan.last_use);
        loan.give_back(loan.managed);
    }
}

void return_excess() {
    while (dropped.size() > (dropped_bytes > most_dropped_bytes ? 1 : most_dropped)) {
        const Loan loan = take_oldest();
        (void)unlocked([&] { return tach_cuda_fence_finish(loan.last_use), TACH_OK; });
        loan.give_back(loan.managed);
    }
}

struct Borrowed {
    explicit Borrowed(Loan taken) : loan(taken) {}
    Borrowed(const Borrowed &) = delete;
    Borrowed &operator=(const Borrowed &) = delete;
    ~Borrowed() {
        loan.last_use = tach_cuda_fence_create();
        dropped.push_back(loan);
        dropped_bytes += loan.bytes;
        return_finished();
    }

    Loan loan;
};

template <typename Managed> void call_deleter(void *pointer) {
    auto *managed = static_cast<Managed *>(pointer);
    if (managed->deleter) managed->deleter(managed);
}

py::tuple as_tuple(const int64_t *values, int32_t count) {
    py::tuple tuple(count);
    for (int32_t i = 0; i < count; i++) tuple[size_t(i)] = values[i];
    return tuple;
}

// A capsule that is refused stays unused, and frees its tensor itself.
template <typename Managed> py::tuple borrow_from(PyObject *capsule) {
    auto *managed = static_cast<Managed *>(PyCapsule_GetPointer(capsule, Managed::name));
    bool writeable = true;
    if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
        if (managed->major != dlpack::major_version) {
            throw py::buffer_error("the tensor is of a DLPack version other than 1");
        }
        writeable = !(managed->flags & dlpack::read_only_flag);
    }
    const dlpack::Tensor &tensor = managed->tensor;
    if (tensor.device_type != dlpack::cuda_device || tensor.device_id != 0) {
        throw py::buffer_error("the tensor is not on GPU 0");
    }
    if (tensor.rank < 0 || (tensor.rank && !tensor.shape)) {
        throw py::buffer_error("the tensor has no shape");
    }
    size_t bytes = tensor.bits / 8U;
    for (int32_t axis = 0; axis < tensor.rank; axis++) bytes *= size_t(tensor.shape[axis]);
    if (PyCapsule_SetName(capsule, Managed::used_name)) throw py::error_already_set();
    auto owner = std::make_unique<Borrowed>(Loan{managed, call_deleter<Managed>, bytes, {}});
    return py::make_tuple(
        reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset,
        as_tuple(tensor.shape, tensor.rank),
        tensor.strides ? py::object(as_tuple(tensor.strides, tensor.rank)) : py::none(),
        py::make_tuple(tensor.type_code, tensor.bits, tensor.lanes), std::move(owner), writeable);
}

py::tuple borrow(py::handle capsule) {
    return_excess();
    if (PyCapsule_IsValid(capsule.ptr(), dlpack::Versioned::name)) {
        return borrow_from<dlpack::Versioned>(capsule.ptr());
    }
    if (PyCapsule_IsValid(capsule.ptr(), dlpack::Legacy::name)) {
        return borrow_from<dlpack::Legacy>(capsule.ptr());
    }
    throw py::buffer_error("__dlpack__ gave no unused DLPack capsule");
}

// A tensor that we have lent to another library.
template <typename Managed> struct Lent {
    Managed managed{};
    std::vector<int64_t> shape_and_strides;
    PyObject *owner = nullptr;
    bool must_wait = false;

    // The consumer may call this deleter on any thread, with or without the GIL.
    static void end(Managed *managed) {
        const std::unique_ptr<Lent> lent(static_cast<Lent *>(managed->context));
        if (!Py_IsInitialized()) return;
        // An event on the consumer's stream will not do, since that may have been destroyed by now.
        if (lent->must_wait) tach_cuda_wait_for_all();
        const PyGILState_STATE state = hang_if_exiting(PyGILState_Ensure);
        Py_DECREF(lent->owner);
        PyGILState_Release(state);
    }

    static void end_if_unused(PyObject *capsule) {
        if (!PyCapsule_IsValid(capsule, Managed::name)) return;
        const py::error_scope pending_error;
        end(static_cast<Managed *>(PyCapsule_GetPointer(capsule, Managed::name)));
    }
};

template <typename Managed>
py::object lend(py::handle array, uint8_t type_code, uint8_t bits, bool on_other_streams,
                bool copied) {
    auto lent = std::make_unique<Lent<Managed>>();
    std::vector<int64_t> &numbers = lent->shape_and_strides;
    for (const char *field : {"shape", "strides"}) {
        for (const py::handle number : array.attr(field)) numbers.push_back(number.cast<int64_t>());
    }
    const size_t rank = numbers.size() / 2;
    void *data = values_of(array);
    Managed &managed = lent->managed;
    managed.tensor = {data,           dlpack::cuda_device,   0, int32_t(rank), type_code, bits, 1,
                      numbers.data(), numbers.data() + rank, 0};
    managed.context = lent.get();
    managed.deleter = Lent<Managed>::end;
    if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
        managed.major = dlpack::major_version;
        managed.flags = copied ? dlpack::copied_flag : 0;
    }
    // Our own buffer postpones its free until the other streams are done. Memory that we have only
    // borrowed goes back to its owner, so there the consumer's deleter waits for them.
    if (const py::object owner = array.attr("owner"); py::isinstance<CudaBuffer>(owner)) {
        owner.cast<CudaBuffer &>().is_on_other_streams |= on_other_streams;
    } else {
        lent->must_wait = on_other_streams;
    }
    PyObject *capsule = PyCapsule_New(&managed, Managed::name, Lent<Managed>::end_if_unused);
    if (!capsule) throw py::error_already_set();
    lent.release()->owner = array.inc_ref().ptr();
    return py::reinterpret_steal<py::object>(capsule);
}

} // namespace

void bind_cuda_dlpack(py::module_ module) {
    const py::class_<Borrowed> borrowed(module, "Borrowed");
    module.def("borrow", borrow);
    module.def("return_finished", return_finished);
    module.def("lend_legacy", lend<dlpack::Legacy>);
    module.def("lend_versioned", lend<dlpack::Versioned>);
    module.def("hand_over", [](uintptr_t stream) {
        check(tach_cuda_hand_over(on_device<CUstream_st>(stream)));
    });
}
