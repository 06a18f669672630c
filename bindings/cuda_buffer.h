// GPU memory that a Python object owns, for work on the legacy default stream.
#ifndef TACH_BINDINGS_CUDA_BUFFER_H
#define TACH_BINDINGS_CUDA_BUFFER_H

#include "bindings.h"
#include "unlocked.h"

extern "C" {
#include "cuda/runtime/memory.h"
}

struct CudaBuffer {
    explicit CudaBuffer(size_t bytes) {
        check(unlocked([&] { return tach_cuda_allocate(bytes, nullptr, &held); }));
    }
    CudaBuffer(const CudaBuffer &) = delete;
    CudaBuffer &operator=(const CudaBuffer &) = delete;
    ~CudaBuffer() {
        if (is_on_other_streams) {
            tach_cuda_discard_shared(&held);
        } else {
            tach_cuda_discard(&held, nullptr);
        }
    }

    tach_cuda_buffer held{};
    bool is_on_other_streams = false; // set once it has been lent to another library's stream
};

#endif
