/* Inference with a multilayer perceptron.
 *
 * A model is read-only while it runs, so threads share it, each with its own workspace. */
#ifndef TENSORTACH_MLP_H
#define TENSORTACH_MLP_H

#include <stddef.h>

#include "tensortach/status.h"
#include "tensortach/types.h"

typedef struct tach_mlp tach_mlp;
typedef struct tach_workspace tach_workspace;

/* y = activation(x * weights + bias) */
typedef struct tach_layer {
    size_t inputs;
    size_t outputs;
    const float *weights; /* `inputs` rows of `outputs` finite values */
    const float *bias;    /* `outputs` finite values, or NULL for zeros */
    tach_activation activation;
} tach_layer;

/* Packs a copy of the layers; the caller's arrays are not kept. On failure `*out` is NULL.
 * Limits: widths up to 2^28; at TACH_INT8 133,144 inputs a layer; at TACH_FLOAT16 weights
 * within +-65,504. */
TACH_API tach_status tach_mlp_create(const tach_layer *layers, size_t count,
                                     tach_precision precision, tach_mlp **out);

/* Reads a file written by `tensortach convert` or MLP.save, and packs it at `precision`, whichever
 * it was saved at. On failure `*out` is NULL, and the status is TACH_IO_ERROR, TACH_INVALID_FILE,
 * TACH_OUT_OF_MEMORY, or TACH_UNSUPPORTED for a newer format or a model that `precision` cannot
 * hold. Limits: those above, 4 GiB, a header of 16 MiB, and 1,024 layers. */
TACH_API tach_status tach_mlp_load(const char *path, tach_precision precision, tach_mlp **out);

/* The same, from a file's `size` bytes, at any alignment. They are not kept. */
TACH_API tach_status tach_mlp_load_memory(const void *bytes, size_t size, tach_precision precision,
                                          tach_mlp **out);

/* NULL is allowed. */
TACH_API void tach_mlp_free(tach_mlp *mlp);

/* The values in a row of x and of y; 0 for NULL. */
TACH_API size_t tach_mlp_input_size(const tach_mlp *mlp);
TACH_API size_t tach_mlp_output_size(const tach_mlp *mlp);

/* The label of a class, as UTF-8 that lasts as long as the model: "setosa", "7" or "true". Class i
 * goes with output i; a lone output above 0.5 means class 1. NULL if the model's file had no
 * labels, or past the last class. */
TACH_API const char *tach_mlp_label(const tach_mlp *mlp, size_t index);

/* Creates scratch memory for one forward pass at a time. It works for any batch size, and its own
 * size is bounded. `rows_hint` is the usual batch size, or 0 if unknown. A small hint saves memory
 * and slows larger batches. The workspace may outlive `mlp`, and works with other models of the
 * same shape and precision. On failure `*out` is NULL. */
TACH_API tach_status tach_workspace_create(const tach_mlp *mlp, size_t rows_hint,
                                           tach_workspace **out);

/* NULL is allowed. */
TACH_API void tach_workspace_free(tach_workspace *ws);

/* Runs `rows` contiguous rows of `x` into `y`, which must not overlap it. A NaN in a row of x
 * affects only that row of y.
 *
 * With one thread, which is the default, and no profiler or NVTX tool, it allocates nothing, takes
 * no lock and makes no system call. With more threads, a large call starts the pool's threads if
 * needed, wakes them and waits for them, which takes system calls. */
TACH_API tach_status tach_mlp_forward(const tach_mlp *mlp, tach_workspace *ws, const float *x,
                                      size_t rows, float *y);

#endif
