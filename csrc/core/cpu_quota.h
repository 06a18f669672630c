#ifndef TACH_CORE_CPU_QUOTA_H
#define TACH_CORE_CPU_QUOTA_H

/* The whole CPUs, at least 1, that this process's cgroup and those above it allow; INT_MAX where
 * none has a quota. `root` is "" but in tests, which make up their own /proc and /sys. */
int tach_cpu_quota(const char *root);

#endif
