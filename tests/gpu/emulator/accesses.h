// Checks each load and store of a kernel: bounds, alignment, and races in shared memory.
#ifndef TACH_EMULATOR_ACCESSES_H
#define TACH_EMULATOR_ACCESSES_H

#include <stddef.h>

namespace emulator {

void begin_block(size_t shared_bytes);

// A barrier: what came before it is visible to the block, or to that warp.
void order_block();
void order_warp(unsigned warp);

} // namespace emulator

#endif
