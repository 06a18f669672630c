#ifndef TACH_CORE_ERROR_H
#define TACH_CORE_ERROR_H

#include "tensortach/status.h"

__attribute__((cold, format(printf, 1, 2))) void tach_set_error(const char *format, ...);

/* Sets this thread's error message and evaluates to `status`. It is a macro so that static
 * analyzers see the value. */
#define TACH_FAIL(status, ...) (tach_set_error(__VA_ARGS__), (status))

#define TACH_TRY(call)                                                                             \
    do {                                                                                           \
        const tach_status tried_ = (call);                                                         \
        if (tried_ != TACH_OK) return tried_;                                                      \
    } while (0)

#endif
