/* The exported entry points, which hand over to the driver written in Python. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#include "standin.h"

enum { NOT_INITIALIZED = 3 };

/* Set by the Python side when it loads this library. */
void *(*standin_lookup)(const char *name, int version);

/* A process that found this library through LD_LIBRARY_PATH has not imported the package. */
static void start_python_side(void) {
    static int attempted; /* a failure prints its traceback once, not for each of 500 names */
    if (attempted++) return;
    int (*acquire)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    void (*release)(int) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
    int (*run)(const char *, void *) = dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags");
    if (!acquire || !release || !run) return;
    int state = acquire();
    run(BOOTSTRAP, NULL);
    release(state);
}

static void *find(const char *name, int version) {
    if (!standin_lookup) start_python_side();
    return standin_lookup ? standin_lookup(name, version) : NULL;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        int *status) {
    (void)flags;
    *function = find(name, version);
    if (status) *status = *function == NULL;
    return 0;
}

int standin_resolve(uint64_t address, uint64_t size, int device, void **host) {
    __typeof__(standin_resolve) *resolve = find("standinResolve", 0);
    return resolve ? resolve(address, size, device, host) : NOT_INITIALIZED;
}

int standin_enqueue(void *stream, const char *name, StandinWork work, const void *data,
                    uint64_t size) {
    __typeof__(standin_enqueue) *enqueue = find("standinEnqueue", 0);
    return enqueue ? enqueue(stream, name, work, data, size) : NOT_INITIALIZED;
}
