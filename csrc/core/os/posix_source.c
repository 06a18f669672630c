/* Implements source.h with POSIX file descriptors. */
#include "core/source.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"

static tach_status fail_with_errno(void) {
    char cause[128] = "unknown error";
    (void)strerror_r(errno, cause, sizeof cause);
    return TACH_FAIL(TACH_IO_ERROR, "%s", cause);
}

static tach_status measure(tach_source *source) {
    struct stat file;
    if (fstat(source->descriptor, &file) != 0) return fail_with_errno();
    if (S_ISDIR(file.st_mode)) return TACH_FAIL(TACH_IO_ERROR, "it is a folder");
    if (!S_ISREG(file.st_mode)) return TACH_FAIL(TACH_IO_ERROR, "it is not a regular file");
    source->size = (size_t)file.st_size;
    return TACH_OK;
}

tach_status tach_source_open(const char *path, tach_source *out) {
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    *out = (tach_source){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
    if (out->descriptor < 0) return fail_with_errno();
    const tach_status status = measure(out);
    if (status != TACH_OK) tach_source_close(out);
    return status;
}

void tach_source_close(const tach_source *source) { (void)close(source->descriptor); }

tach_status tach_source_read(const tach_source *source, size_t offset, size_t bytes, void *into) {
    if (source->memory) {
        memcpy(into, source->memory + offset, bytes);
        return TACH_OK;
    }
    /* The file is not mapped, because truncating it meanwhile would then kill the process. */
    for (size_t done = 0; done < bytes;) {
        const ssize_t count =
            pread(source->descriptor, (char *)into + done, bytes - done, (off_t)(offset + done));
        if (count == 0) return TACH_FAIL(TACH_IO_ERROR, "it shrank while it was being read");
        if (count < 0 && errno != EINTR) return fail_with_errno();
        if (count > 0) done += (size_t)count;
    }
    return TACH_OK;
}
