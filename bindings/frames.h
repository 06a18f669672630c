// Tracks the open regions of a thread or asyncio task, as a linked list of frames whose head is a
// context variable. Closing a frame only marks it, so regions may end in any order and on any
// thread.
#ifndef TACH_BINDINGS_FRAMES_H
#define TACH_BINDINGS_FRAMES_H

#include <memory>

#include "raw_calls.h"

extern "C" {
#include "core/clock.h"
#include "profiler/nvtx.h"
#include "profiler/paths.h"
}

using SharedProfiler = std::shared_ptr<tach_profiler>;

struct Frame {
    PyObject object;
    Frame *outer;
    // Both are null once the frame is closed.
    SharedProfiler profiler;
    tach_path *path;
    // Owned by the Timer, and valid while the frame is open.
    const char *name;
    // For a region that opened inside one of the same name: the path of the outermost such region,
    // and the nearest such frame.
    tach_path *recursion_root;
    Frame *same_name;
};

// The number of open frames, over all threads. The GIL guards it.
extern __attribute__((visibility("hidden"))) size_t open_frames;

void prepare_frames();

// Returns null outside any region. The context variable keeps the frame alive.
Frame *innermost_frame();

// Returns the path that a region of this name would get if it opened now.
tach_path *path_here(tach_profiler *profiler, const char *name);

// Opens a frame, which becomes the innermost one.
py::object open_frame(const SharedProfiler &profiler, const char *name, tach_path *path);

// The path to count an open frame's call under. A call that outlives the enclosing region of the
// same name is not recursion, so from then on calls of that name are counted as siblings.
tach_path *updated_path(Frame *frame);
void close_frame(py::handle frame);

// The head of this context's chain: a frame, open or not, or None.
py::object current_frames();

// Makes `head` this context's chain, and returns the one that it had.
py::object swap_frames(py::handle head);

inline Frame *as_frame(py::handle frame) { return reinterpret_cast<Frame *>(frame.ptr()); }

#endif
