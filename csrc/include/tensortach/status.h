/* Error reporting. A failed call returns a status and sets a message that names the cause. */
#ifndef TENSORTACH_STATUS_H
#define TENSORTACH_STATUS_H

#include "tensortach/types.h"

typedef enum tach_status {
    TACH_OK = 0,
    TACH_INVALID_ARGUMENT = 1,
    TACH_OUT_OF_MEMORY = 2,
    /* The request is valid, but this precision, build or CPU does not support it. */
    TACH_UNSUPPORTED = 3,
    /* A file or stream cannot be read or written. */
    TACH_IO_ERROR = 4,
    /* The caller's should_stop callback returned true. */
    TACH_STOPPED = 5,
    /* A loss is NaN or infinite. */
    TACH_DIVERGED = 6,
    /* It is not a model file, or it is damaged or beyond a limit. */
    TACH_INVALID_FILE = 7,
    /* There is no usable GPU, or a call of its driver failed. */
    TACH_DEVICE_ERROR = 8
} tach_status;

/* The message of this thread's latest failure, or "". Valid until its next failure. */
TACH_API const char *tach_last_error(void);

#endif
