/* The C API of tensortach, for C11 and C++. The GPU has headers of its own: cuda*.h.
 *
 * The library never aborts, prints or changes the caller's floating-point mode. */
#ifndef TENSORTACH_TENSORTACH_H
#define TENSORTACH_TENSORTACH_H

#include "tensortach/graph.h"
#include "tensortach/isa.h"
#include "tensortach/memory.h"
#include "tensortach/mlp.h"
#include "tensortach/ops.h"
#include "tensortach/profiler.h"
#include "tensortach/status.h"
#include "tensortach/tensor.h"
#include "tensortach/threads.h"
#include "tensortach/train.h"
#include "tensortach/types.h"

#endif
