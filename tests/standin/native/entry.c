/* The exported entry point, which hands over to the driver written in Python. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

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
