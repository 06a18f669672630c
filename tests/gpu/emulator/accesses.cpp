// The kernels are compiled with -fsanitize=thread,alignment for the calls that this inserts. This
// file implements them, in place of the sanitizers' libraries.
#include "accesses.h"

#include <cstring>

#include "device.h"
#include "threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's and the sanitizers' names
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];

namespace emulator {

namespace {

enum class Access { read, write, atomic };

// Who touched a byte, and when. The clock ticks at every barrier.
struct Touch {
    uint64_t time;
    unsigned thread;
    bool by_other_lanes, by_other_warps;
};

struct History {
    Touch read, write;
    bool written_atomically;
};

constexpr size_t margin = size_t(1) << 20;
alignas(128) char shared_area[margin + max_shared_bytes + margin];
char *const shared = shared_area + margin;
History histories[max_shared_bytes];
size_t shared_size;
uint64_t now = 1, block_ordered, warp_ordered[32];

bool races(const Touch &earlier) {
    const unsigned me = threadIdx.x;
    if (earlier.time < block_ordered) return false;
    if (earlier.by_other_warps || earlier.thread / 32 != me / 32) return true;
    return earlier.time >= warp_ordered[me / 32] &&
           (earlier.by_other_lanes || earlier.thread != me);
}

void note(Touch &touch) {
    const unsigned me = threadIdx.x;
    const bool in_block = touch.time >= block_ordered;
    const bool warps = in_block && (touch.by_other_warps || touch.thread / 32 != me / 32);
    touch = {now, me, races(touch), warps};
}

void check_shared(size_t offset, size_t bytes, Access access) {
    if (offset > shared_size || bytes > shared_size - offset) {
        fault("%zu bytes at %td are outside the %zu of shared memory", bytes, ptrdiff_t(offset),
              shared_size);
    }
    for (size_t at = offset; at < offset + bytes; at++) {
        History &history = histories[at];
        const bool both_atomic = access == Access::atomic && history.written_atomically;
        if (races(history.write) && !both_atomic) {
            fault("shared byte %zu was written by thread %u, with no barrier since", at,
                  history.write.thread);
        }
        if (access == Access::read) {
            note(history.read);
            continue;
        }
        if (races(history.read)) {
            fault("shared byte %zu is written, with no barrier since thread %u read it", at,
                  history.read.thread);
        }
        note(history.write);
        history.written_atomically = access == Access::atomic;
    }
}

bool within(uintptr_t address, const void *begin, const void *end) {
    return address >= reinterpret_cast<uintptr_t>(begin) &&
           address < reinterpret_cast<uintptr_t>(end);
}

void check(const void *pointer, size_t bytes, Access access) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    if (is_thread_private(address)) return;
    if (within(address, shared_area, shared_area + sizeof shared_area)) {
        return check_shared(address - reinterpret_cast<uintptr_t>(shared), bytes, access);
    }
    if (access == Access::read && within(address, __ehdr_start, _end)) return;
    if (!is_allocated(address, bytes)) {
        fault("a %s of %zu bytes at %p is outside device memory",
              access == Access::read ? "load" : "store", bytes, pointer);
    }
}

} // namespace

void begin_block(size_t shared_bytes) {
    shared_size = shared_bytes;
    memset(shared, poison, shared_bytes);
    order_block();
}

void order_block() { block_ordered = ++now; }
void order_warp(unsigned warp) { warp_ordered[warp] = ++now; }
void *block_memory() { return shared; }
void check_atomic(const void *address, size_t bytes) { check(address, bytes, Access::atomic); }

#define ACCESSES_OF(bytes)                                                                         \
    void __tsan_read##bytes(void *address) { check(address, bytes, Access::read); }                \
    void __tsan_write##bytes(void *address) { check(address, bytes, Access::write); }

extern "C" {
ACCESSES_OF(1)
ACCESSES_OF(2)
ACCESSES_OF(4)
ACCESSES_OF(8)
ACCESSES_OF(16)
void __tsan_read_range(void *address, size_t bytes) { check(address, bytes, Access::read); }
void __tsan_write_range(void *address, size_t bytes) { check(address, bytes, Access::write); }
void __tsan_init() {}
void __ubsan_handle_type_mismatch_v1(void *, void *address) { fault("%p is misaligned", address); }
}

} // namespace emulator
// NOLINTEND(bugprone-reserved-identifier)
