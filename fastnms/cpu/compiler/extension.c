/* The module fastnms.cpu._exported, less its entry points: LLVM emits those as object files.
 *
 * This file stands in for the four functions of Numba's runtime that they call. It is compiled for
 * the architecture's baseline, so the module can be imported to ask whether the CPU will do.
 */

#define Py_LIMITED_API 0x030A0000
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <stdint.h>

#include "build.h" /* CPU, FEATURES, and EACH_ENTRY(X), which applies X to every entry's name */

/* Numba's runtime. */

typedef struct {
    void *meminfo;
    PyObject *parent;
    npy_intp nitems, itemsize;
    void *data;
    npy_intp shape_then_strides[];
} NumbaArray;

int numba_adapt_ndarray(PyObject *object, NumbaArray *out) {
    if (!PyArray_Check(object)) return -1;
    PyArrayObject *array = (PyArrayObject *)object;
    int rank = PyArray_NDIM(array);
    *out = (NumbaArray){NULL, object, 1, PyArray_ITEMSIZE(array), PyArray_DATA(array)};
    for (int axis = 0; axis < rank; axis++) {
        out->nitems *= PyArray_DIM(array, axis);
        out->shape_then_strides[axis] = PyArray_DIM(array, axis);
        out->shape_then_strides[rank + axis] = PyArray_STRIDE(array, axis);
    }
    return 0;
}

/* Kernels report failure in their result. These three only complete the path of an exception. */

static PyObject *unexpected(void) {
    PyErr_SetString(PyExc_SystemError, "a kernel of fastnms raised an exception");
    return NULL;
}

PyObject *numba_unpickle(const char *data, int size, const char *hash) { return unexpected(); }
PyObject *numba_runtime_build_excinfo_struct(PyObject *a, PyObject *b) { return unexpected(); }
int numba_do_raise(PyObject *exception) { return unexpected() != NULL; }

/* What the CPU offers, in the order of the words in features.py. */

#if defined(__x86_64__)
#include <cpuid.h>

static PyObject *capabilities(PyObject *module, PyObject *unused) {
    struct { unsigned a, b, c, d; } basic = {0}, newer = {0}, newest = {0}, amd = {0}, saved = {0};
    __get_cpuid(1, &basic.a, &basic.b, &basic.c, &basic.d);
    __get_cpuid_count(7, 0, &newer.a, &newer.b, &newer.c, &newer.d);
    if (newer.a >= 1) __get_cpuid_count(7, 1, &newest.a, &newest.b, &newest.c, &newest.d);
    __get_cpuid(0x80000001, &amd.a, &amd.b, &amd.c, &amd.d);
    if (basic.c & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved.a), "=d"(saved.d) : "c"(0));
    uint64_t words[] = {basic.c, newer.b, newer.c, newer.d, newest.a, newest.d, amd.c, saved.a};
    return PyBytes_FromStringAndSize((const char *)words, sizeof words);
}

#else
#include <sys/auxv.h>

static PyObject *capabilities(PyObject *module, PyObject *unused) {
    uint64_t words[] = {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
    return PyBytes_FromStringAndSize((const char *)words, sizeof words);
}

#endif

/* The module. */

#define DECLARE(name)                                               \
    PyObject *fastnms_##name(PyObject *, PyObject *, PyObject *); \
    extern void *fastnms_##name##_environment;
#define METHOD(name) {#name, (PyCFunction)(void (*)(void))fastnms_##name, METH_VARARGS},
/* It would hold Python constants. An entry has none, and only checks that it is set. */
#define SET_ENVIRONMENT(name) fastnms_##name##_environment = Py_None;

EACH_ENTRY(DECLARE)

static PyMethodDef methods[] = {{"capabilities", capabilities, METH_NOARGS}, EACH_ENTRY(METHOD){0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_exported", NULL, -1, methods};

PyMODINIT_FUNC PyInit__exported(void) {
    import_array();
    EACH_ENTRY(SET_ENVIRONMENT)
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "CPU", CPU) < 0 ||
                   PyModule_AddStringConstant(module, "FEATURES", FEATURES) < 0))
        Py_CLEAR(module);
    return module;
}
