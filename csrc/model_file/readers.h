/* From the contents of a model file to a model. python/tensortach/model_file/ takes the same files.
 */
#ifndef TACH_MODEL_FILE_READERS_H
#define TACH_MODEL_FILE_READERS_H

#include "graph/graph.h"
#include "model_file/container.h"
#include "model_file/metadata.h"
#include "tensortach/mlp.h"

/* After a failure, the caller frees whatever these have put in `*out`. */
tach_status tach_read_mlp(const tach_container *file, const tach_metadata *metadata,
                          tach_precision precision, tach_mlp **out);
tach_status tach_read_graph(const tach_container *file, const tach_metadata *metadata,
                            tach_precision precision, tach_graph **out);

#endif
