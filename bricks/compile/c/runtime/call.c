/* Calling a generated step from Python: arguments in, the GIL released, arrays or an exception out.
 *
 * The few functions of CPython's stable ABI that this needs are declared here, so that no Python headers are. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "pool.h"

typedef struct Object Object;
typedef long Length;
typedef struct {
    void *data;
    Object *owner;
    Length bytes, itemsize;
    int readonly, rank;
    char *format;
    Length *shape, *strides, *suboffsets;
    void *internal;
} PyBuffer;
typedef struct {
    const char *name;
    Object *(*function)(Object *, Object *);
    int flags;
    const char *doc;
} PyMethod;
enum { METH_VARARGS = 1, BUFFER_FORMAT = 0x4, BUFFER_C_CONTIGUOUS = 0x38 };

int PyObject_GetBuffer(Object *, PyBuffer *, int), PyList_SetItem(Object *, Length, Object *);
int PyTuple_SetItem(Object *, Length, Object *);
void PyBuffer_Release(PyBuffer *), PyErr_Clear(void), Py_DecRef(Object *), PyEval_RestoreThread(void *);
void PyErr_SetString(Object *, const char *), *PyEval_SaveThread(void), *PyCapsule_GetPointer(Object *, const char *);
Length PyTuple_Size(Object *);
Object *PyTuple_GetItem(Object *, Length), *PyTuple_New(Length), *PyList_New(Length), *PyLong_FromLongLong(long long);
Object *PyObject_Type(Object *), *PyObject_CallFunctionObjArgs(Object *, ...), *PyErr_NoMemory(void);
Object *PyObject_CallFunction(Object *, const char *, ...), *PyBytes_FromStringAndSize(const char *, Length);
Object *PyCapsule_New(void *, const char *, void (*)(Object *)), *PyCFunction_NewEx(PyMethod *, Object *, Object *);
extern Object *PyExc_RuntimeError;

typedef struct {
    i64 rank, itemsize;
    char formats[8]; /* The buffer protocol's letters for the element type. */
} Input;

/* What Python says about a function. Python keeps all of it alive for as long as the function can be called. */
typedef struct {
    void (*step)(Frame *);
    i64 threads, inputs, outputs, sizes, arenas, updated;
    const Input *input;
    const i64 *updated_range; /* The first address and the address past the end of each variable that is updated. */
    void **pointers;
    Object *array_type, *empty, *output_types, *convert, *report, *external;
} Signature;

enum { NONE, CHECK, MEMORY, PYTHON };

typedef struct {
    Frame frame;
    Signature signature;
    pthread_mutex_t running;
    pthread_t runner;
    i64 forks, busy;
    void *python_state;
    u64 float_mode;
    Object *results;
    atomic_flag recording;
    i64 check;
    f64 details[3];
} Function;

static i64 forks;

static void leave_python(Function *function) {
    function->python_state = PyEval_SaveThread();
    function->float_mode = float_mode();
    set_float_mode(function->float_mode | FLUSH_DENORMALS);
}

static void enter_python(Function *function) {
    set_float_mode(function->float_mode);
    PyEval_RestoreThread(function->python_state);
}

/* Of the checks that tasks fail together, the earliest is reported. */
static void record(Function *function, i64 kind, i64 check, f64 value, f64 low, f64 high) {
    while (atomic_flag_test_and_set(&function->recording)) relax();
    if (!function->frame.failed || (kind == CHECK && check < function->check)) {
        function->frame.failed = kind;
        function->check = check;
        memcpy(function->details, (f64[]){value, low, high}, sizeof function->details);
    }
    atomic_flag_clear(&function->recording);
}

static void fail(Frame *frame, i64 check, f64 value, f64 low, f64 high) {
    record((Function *)frame, CHECK, check, value, low, high);
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define RED_ZONE 256
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#define RED_ZONE 0
#endif

/* Slots are staggered, as arrays that lie a multiple of 4096 bytes apart compete for the same sets of the cache. */
static i64 slot_span(i64 bytes) {
    i64 span = (bytes + RED_ZONE + 2 * ALIGNMENT - 1) & -(2 * ALIGNMENT);
    return span % 4096 ? span : span + 6 * ALIGNMENT;
}

static void release_arena(Arena *arena) {
    ASAN_UNPOISON_MEMORY_REGION(arena->base, arena->capacity);
    if (arena->base) munmap(arena->base, arena->capacity);
    *arena = (Arena){0};
}

/* A buffer of a branch that is not taken may have a negative size. */
static int claim(Frame *frame, Arena *arena, i64 slots, const f64 *bytes, char **addresses) {
    f64 total = 0;
    for (i64 slot = 0; slot < slots; slot++) total += bytes[slot] < 0x1p50 ? slot_span(largest(bytes[slot], 0)) : bytes[slot];
    if (total > arena->capacity) {
        release_arena(arena);
        i64 unit = total < HUGE_PAGE / 4 ? 65536 : HUGE_PAGE, capacity = total < 0x1p50 ? ((i64)total + unit - 1) & -unit : 0;
        if (!capacity || !(arena->base = map_memory(capacity))) {
            record((Function *)frame, MEMORY, -1, total, 0, 0);
            return 0;
        }
        arena->capacity = capacity;
    }
    ASAN_POISON_MEMORY_REGION(arena->base, arena->capacity);
    char *next = arena->base;
    for (i64 slot = 0; slot < slots; next += slot_span(largest(bytes[slot++], 0))) {
        addresses[slot] = next;
        ASAN_UNPOISON_MEMORY_REGION(next, largest(bytes[slot], 0));
    }
    return 1;
}

static void *output(Frame *frame, i64 position, i64 rank, const i64 *shape) {
    Function *function = (Function *)frame;
    int detached = function->python_state != 0;
    if (detached) enter_python(function);
    Object *sizes = PyTuple_New(rank), *dtype = PyTuple_GetItem(function->signature.output_types, position);
    for (i64 axis = 0; sizes && axis < rank; axis++) PyTuple_SetItem(sizes, axis, PyLong_FromLongLong(shape[axis]));
    Object *array = sizes ? PyObject_CallFunctionObjArgs(function->signature.empty, sizes, dtype, NULL) : 0;
    Py_DecRef(sizes);
    PyBuffer view = {0};
    if (array && !PyList_SetItem(function->results, position, array) && !PyObject_GetBuffer(array, &view, 0))
        PyBuffer_Release(&view);
    else
        frame->failed = PYTHON;
    if (detached) leave_python(function);
    return frame->failed ? 0 : view.data;
}

static void detach(Frame *frame) { leave_python((Function *)frame); }

static int call_python(Frame *frame, i64 call, i64 count, const Word *words) {
    Function *function = (Function *)frame;
    enter_python(function);
    Object *packed = PyBytes_FromStringAndSize((const char *)words, count * sizeof(Word));
    Object *result = PyObject_CallFunction(function->signature.external, "LN", (long long)call, packed);
    if (!result) frame->failed = PYTHON;
    Py_DecRef(result);
    leave_python(function);
    return !frame->failed;
}

static const Runtime runtime = {parallel, launch_tasks, thread_scratch, fail, claim, output, detach, call_python, now};

static int is_usable(const Signature *signature, const Input *input, const PyBuffer *view) {
    if (view->rank != input->rank || view->itemsize != input->itemsize || POINTER(view->data) % input->itemsize) return 0;
    for (const i64 *range = signature->updated_range; range < signature->updated_range + 2 * signature->updated; range += 2)
        if (POINTER(view->data) < range[1] && POINTER(view->data) + view->bytes > range[0]) return 0;
    return view->format[0] && !view->format[1] && strchr(input->formats, view->format[0]);
}

/* Take the arguments as they are if each is a plain contiguous array of the right type that no update overwrites. */
static int borrow_arguments(const Signature *signature, Object *arguments, PyBuffer *views) {
    if (PyTuple_Size(arguments) != signature->inputs) return 0;
    for (i64 i = 0; i < signature->inputs; i++) {
        Object *argument = PyTuple_GetItem(arguments, i), *type = PyObject_Type(argument);
        Py_DecRef(type);
        int held = type == signature->array_type && !PyObject_GetBuffer(argument, &views[i], BUFFER_FORMAT | BUFFER_C_CONTIGUOUS);
        if (!held || !is_usable(signature, &signature->input[i], &views[i])) {
            PyErr_Clear();
            for (i64 j = 0; j < i + held; j++) PyBuffer_Release(&views[j]);
            return 0;
        }
    }
    return 1;
}

/* Calls of one function take turns, since they share its arena and its updates. */
static int take_turn(Function *function) {
    if (function->forks != forks) {
        function->running = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        function->forks = forks;
        function->busy = 0;
    }
    if (function->busy && pthread_equal(function->runner, pthread_self())) {
        PyErr_SetString(PyExc_RuntimeError, "A compiled function cannot be called from one of its own operations.");
        return 0;
    }
    if (pthread_mutex_trylock(&function->running)) {
        void *state = PyEval_SaveThread();
        pthread_mutex_lock(&function->running);
        PyEval_RestoreThread(state);
    }
    function->runner = pthread_self();
    return function->busy = 1;
}

static Object *run(Function *function, const PyBuffer *views) {
    const Signature *signature = &function->signature;
    Frame *frame = &function->frame;
    i64 *size = frame->sizes;
    for (i64 i = 0; i < signature->inputs; i++) {
        frame->pointers[i] = views[i].data;
        for (int axis = 0; axis < views[i].rank; axis++) *size++ = views[i].shape[axis];
    }
    if (!thread_scratch() || !(function->results = PyList_New(signature->outputs))) return PyErr_NoMemory();
    frame->failed = NONE;
    function->python_state = 0;
    signature->step(frame);
    if (function->python_state) enter_python(function);
    if (!frame->failed) return function->results;
    Py_DecRef(function->results);
    if (frame->failed == PYTHON) return 0;
    Object *sizes = PyBytes_FromStringAndSize((const char *)frame->sizes, signature->sizes * sizeof(i64));
    const f64 *details = function->details;
    return PyObject_CallFunction(signature->report, "LdddN", (long long)function->check, details[0], details[1], details[2], sizes);
}

static Object *call(Object *capsule, Object *arguments) {
    Function *function = PyCapsule_GetPointer(capsule, 0);
    const Signature *signature = &function->signature;
    PyBuffer views[signature->inputs + 1];
    if (!borrow_arguments(signature, arguments, views)) {
        Object *converted = PyObject_CallFunctionObjArgs(signature->convert, arguments, NULL);
        int borrowed = converted && borrow_arguments(signature, converted, views);
        if (converted && !borrowed) PyErr_SetString(PyExc_RuntimeError, "The converted arguments are not usable.");
        Py_DecRef(converted);
        if (!borrowed) return 0;
    }
    Object *result = 0;
    if (take_turn(function)) {
        result = run(function, views);
        function->busy = 0;
        pthread_mutex_unlock(&function->running);
    }
    for (i64 i = 0; i < signature->inputs; i++) PyBuffer_Release(&views[i]);
    return result;
}

static void destroy(Object *capsule) {
    Function *function = PyCapsule_GetPointer(capsule, 0);
    for (i64 i = 0; i < function->signature.arenas; i++) release_arena(&function->frame.arenas[i]);
    free(function);
}

EXPORT Object *bricks_function(const Signature *signature) {
    static PyMethod method = {"step", call, METH_VARARGS, 0};
    Function *function = calloc(1, sizeof(Function) + signature->arenas * sizeof(Arena) + signature->sizes * sizeof(i64));
    if (!function) return PyErr_NoMemory();
    Arena *arenas = (Arena *)(function + 1);
    function->frame = (Frame){&runtime, signature->pointers, (i64 *)(arenas + signature->arenas), arenas, signature->threads};
    function->signature = *signature;
    function->forks = -1;
    Object *capsule = PyCapsule_New(function, 0, destroy);
    Object *callable = capsule ? PyCFunction_NewEx(&method, capsule, 0) : 0;
    Py_DecRef(capsule);
    return callable;
}

static void after_fork_in_child(void) {
    forks++;
    reopen_pool();
}

__attribute__((constructor)) static void initialize(void) {
    pthread_key_create(&scratch_key, release_scratch);
    pthread_atfork(stop_workers, reopen_pool, after_fork_in_child);
}
