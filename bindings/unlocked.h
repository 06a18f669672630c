#ifndef TACH_BINDINGS_UNLOCKED_H
#define TACH_BINDINGS_UNLOCKED_H

#include "bindings.h"

// Runs `call` without the GIL. No scoped guard: at exit CPython unwinds a daemon thread from inside
// PyEval_RestoreThread, which would abort in a destructor.
template <typename Call> tach_status unlocked(const Call &call) {
    PyThreadState *thread = PyEval_SaveThread();
    const tach_status status = call();
    PyEval_RestoreThread(thread);
    return status;
}

#endif
