// Loading and launching kernels. A fat binary is only recognized; the code that runs is its source,
// compiled for the CPU.
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <vector>

#include "device.h"
#include "threads.h"

extern "C" {
#include "cuda/runtime/images.h"
}

using namespace emulator;

namespace {

const Kernel &kernel_of(CUfunction function) { return *reinterpret_cast<const Kernel *>(function); }

size_t card_shared_bytes() {
    int bytes = 0;
    cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0);
    return size_t(bytes);
}

} // namespace

void emulator::launch(const Kernel &kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
                      CUstream stream, const void *parameters) {
    const auto *first = static_cast<const char *>(parameters);
    enqueue(stream, [=, &kernel, copy = std::vector(first, first + kernel.parameter_bytes)] {
        if (!context_status()) run_grid(kernel, blocks, threads, shared_bytes, copy.data());
    });
}

extern "C" {

CUresult cuModuleLoadData(CUmodule *module, const void *bytes) {
    BEGIN_CALL(true);
    spend_loading_time();
    for (const tach_cuda_image *image = tach_cuda_images; image->name; image++) {
        if (std::mismatch(image->begin, image->end, static_cast<const unsigned char *>(bytes))
                .first == image->end) {
            *module = reinterpret_cast<CUmodule>(const_cast<tach_cuda_image *>(image));
            return CUDA_SUCCESS;
        }
    }
    lose_context("the library's kernels and the emulator's are from different builds");
    return CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    BEGIN_CALL(true);
    const char *file = reinterpret_cast<const tach_cuda_image *>(module)->name;
    for (const Kernel *kernel = kernels; kernel; kernel = kernel->next) {
        if (!strcmp(kernel->name, name) && std::filesystem::path(kernel->file).stem() == file) {
            *function = reinterpret_cast<CUfunction>(const_cast<Kernel *>(kernel));
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    BEGIN_CALL(true);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
        size_t(value) > card_shared_bytes()) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    kernel_of(function).max_shared_bytes = size_t(value);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
    BEGIN_CALL(true);
    const Kernel &kernel = kernel_of(function);
    constexpr size_t reserved = 1024; // of shared memory, for each block
    const size_t fitting = (card_shared_bytes() + reserved) / (shared_bytes + reserved);
    *blocks = unsigned(threads) > kernel.max_threads
                  ? 0
                  : int(std::min<size_t>(kernel.min_blocks, fitting));
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
    BEGIN_CALL(true);
    const Kernel &kernel = kernel_of(function);
    const bool one_axis = grid_y * grid_z * block_y * block_z == 1;
    if (!one_axis || extra || !blocks || !threads || threads % 32 || threads > kernel.max_threads ||
        shared_bytes > kernel.max_shared_bytes || kernel.parameter_bytes > max_parameter_bytes) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    RETURN_IF_FAILED(check_capture_allows_work(stream));
    launch(kernel, blocks, threads, shared_bytes, stream, arguments[0]);
    return CUDA_SUCCESS;
}
}
