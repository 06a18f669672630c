/* What the library needs from the operating system, beyond C11 and pthreads.
 *
 * This folder holds the system calls. A port implements this header, core/source.h and
 * tach_system_ns. */
#ifndef TACH_CORE_OS_H
#define TACH_CORE_OS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

size_t tach_page_size(void);
/* Maps zeroed, page-aligned memory, or returns NULL. `prefault` brings all its pages in at once. */
void *tach_map_pages(size_t bytes, bool prefault);
/* Takes any run of whole pages: a part of a mapping, or several that touch. */
void tach_unmap_pages(void *start, size_t bytes);
/* A hint, which the system may ignore. `start` is page-aligned. */
void tach_prefer_huge_pages(void *start, size_t bytes);

/* Whether the system keeps time by the CPU's time-stamp counter. It does so only while the counter
 * is steady and agrees between cores. */
bool tach_system_trusts_tsc(void);

uint64_t tach_process_id(void);
uint64_t tach_thread_id(void);

/* Starts a detached thread that receives no signals. Returns false if the system refuses. */
bool tach_start_thread(void *(*run)(void *), void *argument);
void tach_yield_cpu(void);
/* Sleeps until woken, unless `*word` already differs from `seen`. It may also return early. */
void tach_sleep_on(atomic_uint *word, unsigned seen);
void tach_wake_all(atomic_uint *word);

/* The number of CPUs in this process's affinity mask. */
int tach_allowed_cpus(void);
/* The number of whole CPUs, at least 1, that this process's cgroup and its ancestors allow, or
 * INT_MAX if none has a quota. `root` is "" except in tests, which make their own /proc and /sys.
 */
int tach_cpu_quota(const char *root);

#endif
