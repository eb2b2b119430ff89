// The extension module `lazulite._mpi`, apart from the main one so that only its users load MPI.
#include <Python.h>

#include "lazulite/error.hpp"
#include "lazulite/mpi.hpp"

PyMODINIT_FUNC PyInit__mpi() {
  static PyMethodDef methods[] = {{"world",
                                   [](PyObject* /*module*/, PyObject* /*none*/) -> PyObject* {
                                     try {
                                       return PyCapsule_New(&lz::mpiWorld(), "lazulite.Communicator",
                                                            nullptr);
                                     } catch (const lz::Error& error) {
                                       PyErr_SetString(PyExc_RuntimeError, error.what());
                                       return nullptr;
                                     }
                                   },
                                   METH_NOARGS, "The processes that mpirun started, as a capsule."},
                                  {}};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "_mpi", nullptr, -1, methods};
  return PyModule_Create(&definition);
}
