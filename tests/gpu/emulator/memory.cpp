// Device memory, and copies.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <vector>

#include "device.h"

struct CUmemPoolHandle_st {};

namespace {

constexpr size_t arena_bytes = size_t(8) << 30, granule = 256, memory_bytes = size_t(1) << 30;

struct Block {
    size_t bytes;
    bool usable, freeing;
    bool belongs_to_graph; // then it keeps its address, and each launch of the graph uses it again
};

// Leaked, since a host may free its memory as it exits.
std::map<uintptr_t, Block> &blocks() {
    static auto *all = new std::map<uintptr_t, Block>;
    return *all;
}

uintptr_t arena() {
    static void *const base =
        mmap(nullptr, arena_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return reinterpret_cast<uintptr_t>(base);
}

size_t held_bytes;

// The one stretch of the host's memory that is page-locked.
uintptr_t locked_start;
size_t locked_bytes;

bool is_locked(uintptr_t address) { return address - locked_start < locked_bytes; }

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void *at(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

// The first gap that holds the bytes, with a margin on both sides; or 0.
uintptr_t find_room(size_t bytes) {
    constexpr size_t margin = 16 * granule;
    uintptr_t address = arena() + margin;
    for (const auto &[start, block] : blocks()) {
        if (address + bytes + margin <= start) break;
        address = start + block.bytes / granule * granule + margin;
    }
    return address + bytes <= arena() + arena_bytes ? address : 0;
}

bool reachable(CUdeviceptr address, size_t bytes) {
    if (emulator::is_allocated(address, bytes)) return true;
    emulator::lose_context("a copy of %zu bytes at %p is outside device memory", bytes,
                           at(address));
    return false;
}

} // namespace

namespace emulator {

bool is_allocated(uintptr_t address, size_t bytes) {
    auto found = blocks().upper_bound(address);
    if (found == blocks().begin()) return false;
    const auto &[start, block] = *--found;
    return block.usable && address + bytes <= start + block.bytes;
}

void expose_memory(bool exposed) {
    mprotect(at(arena()), arena_bytes, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

} // namespace emulator

using namespace emulator;

extern "C" {

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) {
    *bytes = memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    BEGIN_CALL(false);
    CUmemPoolProps plain{};
    plain.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    plain.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the reserved bytes must be zeros too
    if (memcmp(properties, &plain, sizeof plain) != 0) return CUDA_ERROR_INVALID_VALUE;
    static CUmemPoolHandle_st the_pool;
    *pool = &the_pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) { return CUDA_SUCCESS; }

CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) {
    BEGIN_CALL(false);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool, CUstream stream) {
    BEGIN_CALL(true);
    if (!is_capturing(stream)) RETURN_IF_FAILED(check_capture_allows_unsafe_call());
    RETURN_IF_FAILED(check_capture_allows_work(stream));
    const uintptr_t address = bytes > memory_bytes - held_bytes ? 0 : find_room(bytes);
    if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
    held_bytes += bytes;
    blocks()[address] = {bytes, false, false, is_capturing(stream)};
    enqueue(stream, [=] {
        blocks().at(address).usable = true;
        memset(at(address), poison, bytes);
    });
    *out = address;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    BEGIN_CALL(true);
    const auto found = blocks().find(address);
    if (found == blocks().end() || found->second.freeing) {
        lose_context("%p is freed, and is no block in use", at(address));
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (is_capturing(stream)) {
        if (!found->second.belongs_to_graph) return CUDA_ERROR_INVALID_VALUE;
        return enqueue(stream, [=] { found->second.usable = false; });
    }
    RETURN_IF_FAILED(check_capture_allows_unsafe_call());
    RETURN_IF_FAILED(check_capture_allows_work(stream));
    found->second.freeing = true;
    return enqueue(stream, [=] {
        if (!found->second.usable) return lose_context("%p is freed too early", at(address));
        held_bytes -= found->second.bytes;
        blocks().erase(found);
    });
}

// NOLINTNEXTLINE(readability-non-const-parameter): as cuda.h has it
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address) {
    BEGIN_CALL(false);
    const bool on_device = address - arena() < arena_bytes, known = on_device || is_locked(address);
    const int type = on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    for (unsigned i = 0; i < count; i++) {
        int &value = *static_cast<int *>(values[i]);
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: value = known ? type : 0; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: value = known ? 0 : CU_DEVICE_INVALID; break;
        default: return CUDA_ERROR_INVALID_VALUE;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *start, size_t bytes, unsigned) {
    BEGIN_CALL(true);
    if (locked_bytes) return CUDA_ERROR_NOT_SUPPORTED;
    locked_start = reinterpret_cast<uintptr_t>(start);
    locked_bytes = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *) {
    BEGIN_CALL(true);
    finish_all();
    locked_bytes = 0;
    return CUDA_SUCCESS;
}

// Pageable memory is staged at once. Page-locked memory is read when the stream gets there.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    BEGIN_CALL(true);
    const auto *first = static_cast<const char *>(from);
    const size_t staged_bytes = is_locked(reinterpret_cast<uintptr_t>(from)) ? 0 : bytes;
    return enqueue(stream, [=, staged = std::vector(first, first + staged_bytes)] {
        if (reachable(to, bytes)) memcpy(at(to), staged.empty() ? first : staged.data(), bytes);
    });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    BEGIN_CALL(true);
    enqueue(stream, [=] {
        if (reachable(from, bytes)) memcpy(to, at(from), bytes);
    });
    finish(stream);
    return context_status();
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    BEGIN_CALL(true);
    return enqueue(stream, [=] {
        if (to < from + bytes && from < to + bytes) return lose_context("a copy overlaps itself");
        if (reachable(to, bytes) && reachable(from, bytes)) memcpy(at(to), at(from), bytes);
    });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    BEGIN_CALL(true);
    return enqueue(stream, [=] {
        if (reachable(to, bytes)) memset(at(to), value, bytes);
    });
}
}
