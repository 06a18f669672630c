/* Selects the instruction set of the kernels: "portable", "avx2", "avx512" or "neon".
 *
 * The default is the fastest that the CPU has, or the one that TENSORTACH_ISA names. */
#ifndef TENSORTACH_ISA_H
#define TENSORTACH_ISA_H

#include "tensortach/status.h"

/* `*name` is a static string. If TENSORTACH_ISA names kernels that cannot run here, this fails,
 * as does every call that needs kernels: no other ones run in their place. */
TACH_API tach_status tach_get_isa(const char **name);

/* Applies to all threads and to existing models, from their next call on. */
TACH_API tach_status tach_set_isa(const char *name);

#endif
