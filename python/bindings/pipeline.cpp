// Pipelines, their packages, and the tasks and backends that users write in Python.
#include "lazulite/pipeline.hpp"

#include <pybind11/stl/filesystem.h>

#include "errors.hpp"
#include "package.hpp"
#include "pipeline_values.hpp"

namespace lz::python {
namespace {

pipelines::Package packageFrom(const py::object& source) {
  if (py::isinstance<pipelines::Package>(source)) return source.cast<pipelines::Package>();
  if (PyObject_CheckBuffer(source.ptr())) {
    const py::bytes held = py::handle(reinterpret_cast<PyObject*>(&PyBytes_Type))(source);
    const std::string_view bytes = held;
    return pipelines::Package(std::as_bytes(std::span(bytes)));
  }
  if (!py::isinstance<py::str>(source) && !py::hasattr(source, "__fspath__"))
    throw TypeError(std::string("a package is a path or a zip's bytes, not ") +
                    Py_TYPE(source.ptr())->tp_name);
  return pipelines::Package(source.cast<std::filesystem::path>());
}

Pipeline makePipeline(const py::object& source, const std::string& channelOrder,
                      const std::optional<DynamicBatching>& batching,
                      const std::optional<std::map<std::string, py::object>>& packages) {
  PipelineOptions options{choose<ChannelOrder>("channel_order", channelOrder,
                                               {{"rgb", ChannelOrder::Rgb}, {"bgr", ChannelOrder::Bgr}}),
                          batching};
  if (packages) {
    for (const auto& [name, each] : *packages) options.packages[name] = packageFrom(each);
  }
  const bool isConfig = py::isinstance<py::dict>(source);
  const pipelines::Value config = isConfig ? pipelineValueOf(source) : pipelines::Value();
  const pipelines::Package package = isConfig ? pipelines::Package() : packageFrom(source);
  const py::gil_scoped_release release;
  return isConfig ? Pipeline::fromConfig(config, options) : Pipeline(package, options);
}

py::object callPipeline(const Pipeline& pipeline, const py::object& samples) {
  const pipelines::Value given = pipelineValueOf(samples);
  pipelines::Value result;
  {
    const py::gil_scoped_release release;
    result = given.kind() == pipelines::Value::Kind::List ? pipeline(given.list()) : pipeline.runOne(given);
  }
  return pipelineObjectOf(result);
}

/// A tuple is several outputs.
pipelines::List callWithValues(const std::shared_ptr<PyObject>& function, const pipelines::List& arguments) {
  return callPython([&] {
    const py::object result = py::handle(function.get())(*pipelineObjectOf(arguments));
    const pipelines::Value value = pipelineValueOf(result);
    return py::isinstance<py::tuple>(result) ? value.list() : pipelines::List(1, value);
  });
}

pipelines::Task taskFrom(const py::object& function, bool isBatched) {
  if (!PyCallable_Check(function.ptr()))
    throw TypeError(std::string("a task's factory must return a function, not ") +
                    Py_TYPE(function.ptr())->tp_name);
  const auto call = [held = hold(function)](const pipelines::List& inputs) {
    return callWithValues(held, inputs);
  };
  if (!isBatched) return pipelines::perSample(call);
  return [call](const pipelines::Columns& inputs) {
    pipelines::Columns outputs;
    for (const pipelines::Value& output : call({inputs.begin(), inputs.end()}))
      outputs.push_back(output.list());
    return outputs;
  };
}

py::object callFactory(const std::shared_ptr<PyObject>& factory, const pipelines::Value& config,
                       const pipelines::Package& package) {
  return py::handle(factory.get())(pipelineObjectOf(config),
                                   py::cast(package, py::return_value_policy::copy));
}

void registerPythonTask(const std::string& name, const std::optional<py::function>& factory, bool isBatched) {
  if (!factory) return pipelines::registerTask(name, {});
  pipelines::registerTask(name, [held = hold(*factory), isBatched](const pipelines::Value& config,
                                                                   const pipelines::Package& package) {
    return callPython([&] { return taskFrom(callFactory(held, config, package), isBatched); });
  });
}

void registerPythonBackend(const std::string& name, const std::optional<py::function>& reader) {
  if (!reader) return pipelines::registerBackend(name, {});
  pipelines::registerBackend(
      name, [held = hold(*reader)](const pipelines::Value& entry, const pipelines::Package& package) {
        return callPython([&] { return sharedModule(callFactory(held, entry, package)); });
      });
}

void bindPipelineParts(py::module_& top) {
  py::register_local_exception<QueueFull>(top, "QueueFull", top.attr("Error")).doc() =
      "A pipeline's call that was turned away because too many were waiting.";
  py::class_<pipelines::Package>(top, "Package",
                                 "The files of a model package: a folder, a zip, or a zip's bytes.")
      .def(py::init(&packageFrom), "source"_a)
      .def(
          "read",
          [](const pipelines::Package& package, const std::string& name) {
            const std::vector<std::byte> bytes = package.read(name);
            return py::bytes(reinterpret_cast<const char*>(bytes.data()), bytes.size());
          },
          "name"_a, "A file's contents. A name that leaves the package is refused.");
  const DynamicBatching defaults;
  py::class_<DynamicBatching>(
      top, "DynamicBatching",
      "Joins the samples of concurrent callers: at most `max_batch`, waiting at most `max_wait` seconds, "
      "with at most `max_queue` calls waiting.")
      .def(py::init([](int64_t maxBatch, double maxWait, int64_t maxQueue) {
             return DynamicBatching{maxBatch, std::chrono::duration<double>(maxWait), maxQueue};
           }),
           "max_batch"_a = defaults.maxBatch, "max_wait"_a = defaults.maxWait.count(),
           "max_queue"_a = defaults.maxQueue);
}

}  // namespace

void bindPipeline(Package& package) {
  py::module_& top = package.top;
  bindPipelineParts(top);
  py::class_<Pipeline>(top, "Pipeline",
                       "From images to answers, as a package says: a folder, a zip, a zip's bytes, or a "
                       "configuration over `packages`.")
      .def(py::init(&makePipeline), "source"_a, py::kw_only(), "channel_order"_a = "rgb",
           "batching"_a = py::none(), "packages"_a = py::none())
      .def("__call__", callPipeline, "samples"_a,
           "A list of results for a list of samples, or one result for one sample.")
      .def_property_readonly("input_names", &Pipeline::inputNames,
                             "With several, a sample is a dictionary of them.")
      .def_property_readonly("output_names", &Pipeline::outputNames,
                             "With several, a result is a dictionary of them.")
      .def(
          "statistics",
          [](const Pipeline& pipeline) {
            const auto [runs, samples] = pipeline.statistics();
            return std::map<std::string, int64_t>{{"runs", runs}, {"samples", samples}};
          },
          "How often its models have run, and on how many samples.");
  top.def("register_task", registerPythonTask, "name"_a, "factory"_a, py::kw_only(), "batched"_a = false,
          "Has pipelines make the task `name` with `factory(config, package)`, which returns a function of "
          "one sample's inputs, "
          "or if `batched` of their lists. None undoes this.")
      .def("register_backend", registerPythonBackend, "name"_a, "reader"_a,
           "Has pipelines load the models of the backend `name` with `reader(entry, package)`, which returns "
           "a module. None undoes this.")
      .def("task_names", pipelines::taskNames, "The tasks that a pipeline may name.")
      .def("backend_names", pipelines::backendNames, "The backends that a package may name.")
      .def(
          "draw_result",
          [](const Tensor& image, const py::object& result) {
            return toNumpy(drawResult(image, pipelineValueOf(result)));
          },
          "image"_a, "result"_a,
          "A copy of the image with the boxes and the masks of a pipeline's result drawn on it.");
}

}  // namespace lz::python
