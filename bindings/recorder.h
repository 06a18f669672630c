#ifndef TACH_BINDINGS_RECORDER_H
#define TACH_BINDINGS_RECORDER_H

#include "frames.h"

// The C profiler behind a Python Profiler.
struct Recorder {
    size_t trace_events;
    bool kernels;
    SharedProfiler profiler;
};

#endif
