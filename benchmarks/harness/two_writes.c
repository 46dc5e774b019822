// Preloaded into wrk, this makes it send a request's head and its body in separate writes,
// one straight after the other, as Python's http.client does.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long requests_split;

ssize_t write(int descriptor, const void *data, size_t size) {
    int is_request = size > 5 && memcmp(data, "POST ", 5) == 0;
    const char *blank_line = is_request ? memmem(data, size, "\r\n\r\n", 4) : NULL;
    if (!blank_line) return syscall(SYS_write, descriptor, data, size);

    const char *body = blank_line + 4;
    ssize_t head_size = body - (const char *)data;
    ssize_t head_written = syscall(SYS_write, descriptor, data, head_size);
    if (head_written != head_size) return head_written;
    requests_split++;
    ssize_t body_written = syscall(SYS_write, descriptor, body, size - head_size);
    return body_written < 0 ? head_size : head_size + body_written;  // wrk sends whatever is left
}

// The harness looks for this, because a wrk that never called our write() would still report figures.
__attribute__((destructor)) static void confirm(void) {
    if (requests_split) puts("Requests were split.");
}
