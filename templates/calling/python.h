/* What the caller uses of Python's stable ABI (3.11), so that it needs no Python headers. No
 * object is ever looked into.
 */
typedef struct object object;

typedef struct {
    void *buf;
    object *obj;
    intptr_t len, itemsize;
    int readonly, ndim;
    char *format;
    intptr_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

typedef struct {
    const char *name;
    object *(*function)(object *self, object *const *arguments, intptr_t count);
    int flags;
    const char *doc;
} PyMethodDef;

enum { PyBUF_STRIDES = 0x18, METH_FASTCALL = 0x80 };

extern object _Py_NoneStruct, PyBool_Type, PyFloat_Type, PyLong_Type, PyTuple_Type;
extern object *PyExc_Exception;
#define Py_None (&_Py_NoneStruct)

void Py_IncRef(object *), Py_DecRef(object *), PyErr_Clear(void), PyBuffer_Release(Py_buffer *);
void *PyEval_SaveThread(void), PyEval_RestoreThread(void *);
void *PyLong_AsVoidPtr(object *), *PyCapsule_GetPointer(object *, const char *);
object *PyErr_Occurred(void), *PyObject_Type(object *), *PyObject_GetAttr(object *, object *);
object *PyObject_CallFunctionObjArgs(object *, ...), *PyDict_GetItem(object *, object *);
object *PyObject_CallMethodObjArgs(object *, object *, ...);
object *PyTuple_New(intptr_t), *PyTuple_GetItem(object *, intptr_t);
object *PyList_GetItem(object *, intptr_t), *PyObject_GetItem(object *, object *);
object *PyLong_FromSsize_t(intptr_t);
object *PyCFunction_NewEx(PyMethodDef *, object *, object *);
intptr_t PyTuple_Size(object *), PyDict_Size(object *);
int PyErr_ExceptionMatches(object *), PyTuple_SetItem(object *, intptr_t, object *), PyObject_IsTrue(object *);
int PyObject_GetBuffer(object *, Py_buffer *, int), PyType_IsSubtype(object *, object *);
long long PyLong_AsLongLong(object *);
double PyFloat_AsDouble(object *);
