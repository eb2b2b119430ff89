// `lazulite.ServedModel`, and its calls on NumPy's memory.
#include "lazulite/serving.hpp"

#include <list>

#include "array_memory.hpp"
#include "lazulite/grad.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

/// Keeps arrays from moving or going while a call without the GIL uses their memory.
class HeldArrays {
 public:
  /// In place if it can be, and otherwise a copy.
  InputBuffer input(py::handle object) {
    if (PyObject_CheckBuffer(object.ptr()) && !PyBytes_Check(object.ptr())) {
      const ArrayMemory& memory = arrays_.emplace_back(object, ArrayMemory::Access::Read);
      // A view can give NumPy bools other than 0 and 1.
      if (memory && memory.type().dtype != DType::Bool &&
          reinterpret_cast<uintptr_t>(memory.data()) % byteSize(memory.type().dtype) == 0) {
        return {memory.type(), memory.data()};
      }
    }
    const Tensor& copy = copies_.emplace_back(tensorOf(object));
    if (!copy)
      throw TypeError(std::string("run takes arrays or variables, but got ") +
                      Py_TYPE(object.ptr())->tp_name);
    return {copy.type(), copy.data()};
  }

  OutputBuffer output(py::handle object) {
    const ArrayMemory& memory = arrays_.emplace_back(object, ArrayMemory::Access::Write);
    if (!memory) throw TypeError("`out` takes writable, C-contiguous arrays of numbers, one for each output");
    return {memory.type(), memory.data()};
  }

 private:
  std::list<ArrayMemory> arrays_;
  std::list<Tensor> copies_;
};

py::object runOnArrays(const ServedModel& served, const py::args& arguments, const py::object& out) {
  HeldArrays held;
  std::vector<InputBuffer> inputs;
  for (const py::handle argument : arguments) inputs.push_back(held.input(argument));
  if (out.is_none()) {
    std::vector<Tensor> results;
    {
      const py::gil_scoped_release release;
      VARPS variables;
      for (const InputBuffer& input : inputs)
        variables.push_back(constant(Tensor::copyOf(input.type, input.data)));
      results = served.run(variables);
    }
    py::list arrays;
    for (const Tensor& result : results) arrays.append(toNumpy(result));
    return results.size() == 1 ? py::object(arrays[0]) : py::tuple(arrays);
  }
  std::vector<OutputBuffer> outputs;
  if (PyTuple_Check(out.ptr()) || PyList_Check(out.ptr())) {
    for (const py::handle each : out) outputs.push_back(held.output(each));
  } else {
    outputs.push_back(held.output(out));
  }
  {
    const py::gil_scoped_release release;
    served.run(inputs, outputs);
  }
  return out;
}

}  // namespace

void bindServing(Package& package) {
  py::class_<ServedModel>(package.top, "ServedModel",
                          "The latest snapshot of a model, for threads to answer from while it is trained.")
      .def(py::init<const Module&>(), "model"_a)
      .def("publish", &ServedModel::publish, "model"_a,
           "Swaps in a snapshot of `model` as it is now, and returns its version. Call it between training "
           "steps.")
      .def(
          "snapshot",
          [](const ServedModel& served) {
            const auto [model, version] = served.snapshot();
            return std::pair(model, version);
          },
          "A frozen clone in eval mode, which nothing changes, and its version.")
      .def("run", runOnArrays, "out"_a = py::none(),
           "Computes now, without the GIL, and gives NumPy arrays: new ones, or `out`, which is an array or "
           "one "
           "for each output.")
      .def("__call__", [](const ServedModel& served, const py::args& inputs, const py::kwargs& named) {
        const NoGrad noGrad;
        return py::cast(served.snapshot().model)(*inputs, **named);
      });
}

}  // namespace lz::python
