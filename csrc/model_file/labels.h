/* The labels of a classifier's classes. */
#ifndef TACH_MODEL_FILE_LABELS_H
#define TACH_MODEL_FILE_LABELS_H

#include "model_file/json.h"
#include "tensortach/mlp.h"

/* Gives a new model the labels of its file's metadata. */
tach_status tach_attach_labels(tach_json escaped, tach_mlp *mlp);

#endif
