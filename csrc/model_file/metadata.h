/* What a model file says besides its tensors. */
#ifndef TACH_MODEL_FILE_METADATA_H
#define TACH_MODEL_FILE_METADATA_H

#include "model_file/json.h"
#include "tensortach/status.h"

#define TACH_MAX_FILE_LAYERS ((size_t)1024)

typedef struct {
    tach_json graph; /* its description, still escaped; `at` is NULL in an MLP's file */
    /* The rest is an MLP's. */
    size_t layer_count;
    unsigned char activations[TACH_MAX_FILE_LAYERS];
    tach_json labels; /* still escaped; `at` is NULL if there are none */
} tach_metadata;

/* Refuses a header that is not a model file's, of a version that this library reads. */
tach_status tach_read_metadata(tach_json header, tach_metadata *out);

#endif
