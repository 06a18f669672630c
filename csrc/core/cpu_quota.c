#include "core/cpu_quota.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PATH_BYTES = 1024 };

/* The file's first two numbers; 0 for each that is not there, or is "max". */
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

/* In a container the group's own folder may be mounted as the top one, so all are tried. */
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

int tach_cpu_quota(const char *root) {
    char line[PATH_BYTES];
    (void)snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups) return INT_MAX;
    long lowest = INT_MAX;
    /* "0::/group" in version 2; "4:cpu,cpuacct:/group" in version 1. */
    while (fgets(line, sizeof line, groups)) {
        char *end = strchr(line, '\n');
        if (end) *end = '\0';
        const char *group = strchr(line, '/');
        const char *mount = NULL;
        if (strncmp(line, "0::", 3) == 0) mount = "/sys/fs/cgroup";
        if (strstr(line, ":cpu,") || strstr(line, ":cpu:") || strstr(line, ",cpu:")) {
            mount = "/sys/fs/cgroup/cpu";
        }
        const long quota = group && mount ? lowest_quota(root, mount, group) : INT_MAX;
        lowest = quota < lowest ? quota : lowest;
    }
    (void)fclose(groups);
    return lowest < 1 ? 1 : (int)lowest;
}
