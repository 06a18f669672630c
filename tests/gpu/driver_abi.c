/* Compiles only if the library's declarations of the driver agree with NVIDIA's. */
#include <cuda.h>

#include "cuda/runtime/driver.h"

#define SAME_CONSTANT(name, value) _Static_assert((name) == (value), #name);
TACH_CU_CONSTANTS(SAME_CONSTANT)

#define SAME_TYPE(name, suffix, parameters)                                                        \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), tach_cu_result parameters),      \
                   #name);
TACH_CU_FUNCTIONS(SAME_TYPE)

/* cuda.h gives a function its suffix with a macro, so the expanded name is the symbol. */
#define TACH_CU_TOOLKIT CUDA_VERSION
#define AS_TEXT(symbol) #symbol
#define SAME_SUFFIX(name, suffix, parameters)                                                      \
    _Static_assert(__builtin_strcmp(&AS_TEXT(name)[sizeof #name - 1], suffix) == 0,                \
                   #name " has another suffix in cuda.h");
TACH_CU_FUNCTIONS(SAME_SUFFIX)

#define SAME_PLACE(ours, theirs)                                                                   \
    _Static_assert(offsetof(tach_cu_pool_properties, ours) == offsetof(CUmemPoolProps, theirs),    \
                   #theirs)
SAME_PLACE(allocation_type, allocType);
SAME_PLACE(handle_types, handleTypes);
SAME_PLACE(location_type, location.type);
SAME_PLACE(device, location.id);
_Static_assert(sizeof(tach_cu_pool_properties) == sizeof(CUmemPoolProps), "CUmemPoolProps");
