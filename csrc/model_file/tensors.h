/* Where each layer's tensors lie in an MLP's file. */
#ifndef TACH_MODEL_FILE_TENSORS_H
#define TACH_MODEL_FILE_TENSORS_H

#include "model_file/container.h"

typedef struct {
    tach_entry weights;
    tach_entry bias;
    tach_entry scale; /* at TACH_INT8 only */
    tach_precision precision;
} tach_stored_layer;

/* Fills `count` layers. Their shapes then chain, and their tensors fill the file. */
tach_status tach_find_tensors(const tach_container *file, size_t count, tach_stored_layer *layers);

#endif
