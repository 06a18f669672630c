/* Reads the CPU quota of Linux's cgroups, versions 1 and 2. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/os/os.h"

enum { PATH_BYTES = 1024 };

/* Reads the file's first two numbers. One that is missing, or is "max", reads as 0. */
static void read_numbers(const char *folder, const char *name, long numbers[2]) {
    char path[2 * PATH_BYTES], text[64] = "";
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(text, sizeof text, file)) text[0] = '\0';
        (void)fclose(file);
    }
    char *rest = NULL;
    numbers[0] = strtol(text, &rest, 10);
    numbers[1] = strtol(rest, NULL, 10);
}

static long quota_of(const char *folder) {
    long quota[2], period[2];
    read_numbers(folder, "cpu.max", quota);
    period[0] = quota[1];
    if (quota[0] <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", quota);
        read_numbers(folder, "cpu.cfs_period_us", period);
    }
    return quota[0] > 0 && period[0] > 0 ? quota[0] / period[0] : INT_MAX;
}

/* Checks the group and each ancestor. In a container the group's own folder may be mounted as the
 * top one. */
static long lowest_quota(const char *root, const char *mount, const char *group) {
    char folder[PATH_BYTES];
    const int length = snprintf(folder, sizeof folder, "%s%s%s/", root, mount, group);
    if (length < 0 || length >= PATH_BYTES) return INT_MAX;
    const char *top = folder + strlen(root) + strlen(mount);
    long lowest = INT_MAX;
    for (char *end = strrchr(folder, '/'); end && end >= top; end = strrchr(folder, '/')) {
        *end = '\0';
        const long quota = quota_of(folder);
        lowest = quota < lowest ? quota : lowest;
    }
    return lowest;
}

static long lower(long a, long b) { return a < b ? a : b; }

/* A line of /proc/self/cgroup is "0::/group" in version 2, and "4:cpu,cpuacct:/group" in version 1,
 * with the controllers in any order. */
static long quota_of_line(const char *root, const char *line) {
    const char *names = strchr(line, ':');
    const char *colon = names ? strchr(++names, ':') : NULL;
    if (!colon) return INT_MAX;
    const char *group = colon + 1;
    const int length = (int)(colon - names);
    if (length == 0) return lowest_quota(root, "/sys/fs/cgroup", group);
    char text[PATH_BYTES];
    (void)snprintf(text, sizeof text, ",%.*s,", length, names);
    if (!strstr(text, ",cpu,")) return INT_MAX;
    /* The mount is usually named after the list, but not always in the same order. */
    (void)snprintf(text, sizeof text, "/sys/fs/cgroup/%.*s", length, names);
    const char *mounts[] = {text, "/sys/fs/cgroup/cpu", "/sys/fs/cgroup/cpu,cpuacct",
                            "/sys/fs/cgroup/cpuacct,cpu"};
    long lowest = INT_MAX;
    for (size_t i = 0; i < sizeof mounts / sizeof *mounts; i++)
        lowest = lower(lowest, lowest_quota(root, mounts[i], group));
    return lowest;
}

int tach_cpu_quota(const char *root) {
    char line[PATH_BYTES];
    (void)snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups) return INT_MAX;
    long lowest = INT_MAX;
    while (fgets(line, sizeof line, groups)) {
        char *end = strchr(line, '\n');
        if (end) *end = '\0';
        lowest = lower(lowest, quota_of_line(root, line));
    }
    (void)fclose(groups);
    return lowest < 1 ? 1 : (int)lowest;
}
