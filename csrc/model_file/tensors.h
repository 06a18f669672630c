/* Where each layer's tensors lie in a model file. */
#ifndef TACH_MODEL_FILE_TENSORS_H
#define TACH_MODEL_FILE_TENSORS_H

#include "model_file/safetensors.h"

typedef struct {
    tach_entry weights;
    tach_entry bias;
    tach_entry scale; /* at TACH_INT8 only */
    tach_precision precision;
} tach_stored_layer;

/* Fills `count` layers. Their shapes then chain, and their tensors fill the `data_bytes` after the
 * header exactly, so that a model's size is bounded by its file's. */
tach_status tach_find_tensors(tach_json header, size_t data_bytes, size_t count,
                              tach_stored_layer *layers);

#endif
