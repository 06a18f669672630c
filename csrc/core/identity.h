/* The numbers by which the system knows this process and thread. Each is a system call. */
#ifndef TACH_CORE_IDENTITY_H
#define TACH_CORE_IDENTITY_H

#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline uint64_t tach_process_id(void) { return (uint64_t)getpid(); }
static inline uint64_t tach_thread_id(void) { return (uint64_t)syscall(SYS_gettid); }

#endif
