/* The two halves of reading a graph. The Python binding calls them with constants in its own
 * memory. */
#ifndef TACH_MODEL_FILE_GRAPH_DESCRIPTION_H
#define TACH_MODEL_FILE_GRAPH_DESCRIPTION_H

#include "graph/graph.h"
#include "model_file/json.h"

/* Parses and checks a description. After a failure, the caller frees whatever is in `*out`. */
tach_status tach_describe_graph(tach_json description, tach_precision precision, tach_graph **out);

/* Makes that graph ready to run. */
tach_status tach_finish_graph(tach_graph *graph, const tach_constants *constants);

#endif
