// Python works on the legacy default stream, as PyTorch does unless told otherwise.
#include <pybind11/numpy.h>

#include "cuda_buffer.h"
#include "unlocked.h"

namespace {

size_t bytes_of(const py::array &array) {
    if (!(array.flags() & py::array::c_style))
        throw py::value_error("a copy needs a C-ordered array");
    return size_t(array.nbytes());
}

void upload(uintptr_t address, const py::array &array) {
    const size_t bytes = bytes_of(array);
    const void *host = array.data();
    check(unlocked([&] { return tach_cuda_upload(on_device(address), host, bytes, nullptr); }));
}

void download(py::array array, uintptr_t address) {
    const size_t bytes = bytes_of(array);
    void *host = array.mutable_data();
    check(unlocked([&] { return tach_cuda_download(host, on_device(address), bytes, nullptr); }));
}

} // namespace

void bind_cuda(py::module_ module) {
    py::class_<CudaBuffer>(module, "Buffer")
        .def(py::init<size_t>())
        .def_property_readonly("address", [](const CudaBuffer &buffer) {
            return reinterpret_cast<uintptr_t>(buffer.held.data);
        });
    module.def("is_built", tach_has_cuda);
    module.def("check", [] { check(unlocked(tach_cuda_check)); });
    module.def("synchronize",
               [] { check(unlocked([] { return tach_cuda_synchronize(nullptr); })); });
    module.def("trim_pool", [] { check(unlocked(tach_cuda_trim_pool)); });
    module.def("memory_in_use", tach_cuda_memory_in_use);
    module.def("memory_peak", tach_cuda_memory_peak);
    module.def("reset_memory_peak", tach_cuda_reset_memory_peak);
    module.def("upload", upload);
    module.def("download", download);
}
