// The driver's calls about the device and its context, and the controls that tests have over them.
#include "device.h"

#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

struct CUctx_st {};

namespace emulator {

std::recursive_mutex one_call;

namespace {

struct Calls {
    long count = 0, failing = 0, signalling = 0;
    int signal = 0;
    CUresult failure = CUDA_SUCCESS;
};

std::map<std::string, Calls, std::less<>> calls;
char fault_text[512];
bool initialized;
CUctx_st primary;
thread_local CUcontext current;
thread_local std::vector<CUcontext> pushed;

// EMULATED_GPU_<name> makes it another card.
int setting(const char *name, int usual) {
    const char *text = getenv((std::string("EMULATED_GPU_") + name).c_str());
    return text ? int(strtol(text, nullptr, 10)) : usual;
}

} // namespace

CUresult admit(const char *function, bool needs_context) {
    Calls &these = calls[function];
    if (++these.count == these.signalling) (void)raise(these.signal);
    if (these.count == these.failing) return these.failure;
    if (!initialized) return CUDA_ERROR_NOT_INITIALIZED;
    if (!needs_context) return CUDA_SUCCESS;
    return current == &primary ? context_status() : CUDA_ERROR_INVALID_CONTEXT;
}

static std::chrono::seconds time_spent_loading;

std::chrono::steady_clock::time_point host_time() {
    return std::chrono::steady_clock::now() + time_spent_loading;
}

void spend_loading_time() {
    time_spent_loading += std::chrono::seconds(setting("LOAD_SECONDS", 0));
}

void lose_context(const char *format, ...) {
    if (fault_text[0]) return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(fault_text, sizeof fault_text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "emulated GPU: %s\n", fault_text);
}

CUresult context_status() { return fault_text[0] ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS; }

} // namespace emulator

using namespace emulator;

extern "C" {

// Functions go by their symbols, such as cuMemcpyHtoDAsync_v2.
long emulator_call_count(const char *function) {
    const std::lock_guard lock(one_call);
    return calls[function].count;
}

void emulator_fail_call(const char *function, long nth_from_now, CUresult failure) {
    const std::lock_guard lock(one_call);
    Calls &these = calls[function];
    these.failing = these.count + nth_from_now;
    these.failure = failure;
}

void emulator_signal_at_call(const char *function, long nth_from_now, int signal) {
    const std::lock_guard lock(one_call);
    Calls &these = calls[function];
    these.signalling = these.count + nth_from_now;
    these.signal = signal;
}

// Runs all that is queued and makes the GPU usable again. Gives what went wrong on it, or "".
const char *emulator_recover() {
    const std::lock_guard lock(one_call);
    finish_all();
    static std::string last;
    last = fault_text;
    fault_text[0] = 0;
    for (auto &[name, these] : calls) these.failing = 0;
    return last.c_str();
}

CUresult cuInit(unsigned) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible) return CUDA_ERROR_NO_DEVICE;
    const std::lock_guard lock(one_call);
    initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = setting("DRIVER", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text) {
    *text = result == CUDA_ERROR_ILLEGAL_ADDRESS ? fault_text : "from the emulator";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    BEGIN_CALL(false);
    *device = 0;
    return ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
    (void)snprintf(name, size_t(size), "GPU emulator");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *identity, CUdevice) {
    *identity = {};
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    BEGIN_CALL(false);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = setting("MAJOR", 9); break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = setting("MULTIPROCESSORS", 2); break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        *value = setting("SHARED_BYTES", max_shared_bytes);
        break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
    BEGIN_CALL(false);
    *context = &primary;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    pushed.push_back(current);
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    if (pushed.empty()) return CUDA_ERROR_INVALID_CONTEXT;
    *context = current;
    current = pushed.back();
    pushed.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    BEGIN_CALL(true);
    RETURN_IF_FAILED(check_capture_allows_context_wait());
    finish_all();
    return context_status();
}
}
