// The few functions of Python's stable ABI that the binding calls. Objects stay opaque, so one build serves every
// version of Python, and needs the headers of none.
#pragma once

#include <cstddef>
#include <exception>
#include <memory>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
struct PyObject;
struct PyMethodDef {
  static constexpr int kFastCall = 0x80;

  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* arguments, std::ptrdiff_t count);
  int flags = kFastCall;
  const char* doc = nullptr;
};

void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
PyObject* Py_BuildValue(const char* format, ...);
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
void* PyCapsule_GetPointer(PyObject*, const char* name);
PyObject* PyCapsule_New(void*, const char* name, void (*destructor)(PyObject*));
PyObject* PyDict_New();
int PyDict_SetItemString(PyObject*, const char* key, PyObject* value);
void PyErr_Clear();
PyObject* PyErr_Occurred();
void PyErr_SetObject(PyObject* type, PyObject* value);
void PyEval_RestoreThread(void* state);
void* PyEval_SaveThread();
double PyFloat_AsDouble(PyObject*);
long PyLong_AsLongAndOverflow(PyObject*, int* overflow);
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyLong_FromLong(long);
PyObject* PyObject_CallObject(PyObject* function, PyObject* arguments);
PyObject* PyObject_CallFunctionObjArgs(PyObject* function, ...);
PyObject* PyObject_GetAttrString(PyObject*, const char* name);
PyObject* PyObject_Type(PyObject*);
PyObject* PyTuple_New(std::ptrdiff_t size);
PyObject* PyTuple_Pack(std::ptrdiff_t size, ...);
int PyTuple_SetItem(PyObject*, std::ptrdiff_t index, PyObject* stolen);
int PyType_IsSubtype(PyObject* type, PyObject* base);
const char* PyUnicode_AsUTF8AndSize(PyObject*, std::ptrdiff_t* size);
PyObject* PyUnicode_DecodeUTF8(const char* text, std::ptrdiff_t size, const char* errors);
}
// NOLINTEND(readability-identifier-naming)

namespace ridgeline::binding {

struct DropReference {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Reference = std::unique_ptr<PyObject, DropReference>;

/// Python has an exception set.
struct Raised : std::exception {};

/// Takes a new reference, which is null if Python has raised.
inline Reference owned(PyObject* object) {
  if (object == nullptr) throw Raised();
  return Reference(object);
}

inline PyObject* new_reference(PyObject* object) {
  Py_IncRef(object);
  return object;
}

template <class... Arguments>
Reference call(PyObject* function, Arguments*... arguments) {
  return owned(PyObject_CallFunctionObjArgs(function, arguments..., nullptr));
}

/// Lets other Python threads run while it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    if (thread_ != nullptr) PyEval_RestoreThread(thread_);
  }

  /// Takes the lock back for a while. If `body` throws, it is kept.
  template <class Body>
  void in_python(Body body) {
    PyEval_RestoreThread(thread_);
    thread_ = nullptr;
    body();
    thread_ = PyEval_SaveThread();
  }

 private:
  void* thread_ = PyEval_SaveThread();
};

}  // namespace ridgeline::binding
