// Quantised copies of models, and their comparison with the original.
#include "lazulite/quantize.hpp"
#include "package.hpp"
#include "strings.hpp"

namespace lz::python {
namespace {

using GivenBatches = py::typing::Optional<py::typing::Iterable<py::object>>;

/// A batch is an array, or a tuple or list of a call's inputs. An array in place of them all is one batch.
SampleBatches sampleBatchesOf(const py::object& given) {
  SampleBatches batches;
  if (given.is_none()) return batches;
  for (const py::handle batch : py::hasattr(given, "shape") ? py::object(py::make_tuple(given)) : given) {
    const bool several = py::isinstance<py::tuple>(batch) || py::isinstance<py::list>(batch);
    try {
      batches.push_back(several ? batch.cast<VARPS>() : VARPS{batch.cast<VARP>()});
    } catch (const py::cast_error&) {
      throw py::type_error("a sample batch must be an array, or a tuple of the model's inputs");
    }
  }
  return batches;
}

}  // namespace

void bindQuantization(Package& package) {
  using Report = QuantizationReport;
  py::class_<Report>(package.top, "QuantizationReport", "What `compare_quantized` found.")
      .def_readonly("original_bytes", &Report::originalBytes)
      .def_readonly("quantized_bytes", &Report::quantizedBytes)
      .def_readonly("original_seconds", &Report::originalSeconds)
      .def_readonly("quantized_seconds", &Report::quantizedSeconds)
      .def_readonly("largest_error", &Report::largestError)
      .def_readonly("relative_error", &Report::relativeError)
      .def_readonly("agreement", &Report::agreement)
      .def("__repr__", [](const Report& report) {
        return py::str(
                   "QuantizationReport(bytes {} -> {}, seconds {:.3g} -> {:.3g}, largest_error={:.3g}, "
                   "relative_error={:.3g}, agreement={})")
            .format(report.originalBytes, report.quantizedBytes, report.originalSeconds,
                    report.quantizedSeconds, report.largestError, report.relativeError, report.agreement);
      });
  package.top
      .def(
          "quantize",
          [](Module& model, const std::string& weights, const std::string& activations,
             const GivenBatches& samples, const std::string& calibration, std::optional<int64_t> groupSize,
             const Patterns& targets, const Patterns& exclude) {
            const SampleBatches batches = sampleBatchesOf(samples);
            const py::gil_scoped_release released;
            return quantize(model,
                            {{weightFormatNamed(weights), groupSize, listOf(targets), listOf(exclude)},
                             activationsNamed(activations),
                             calibrationNamed(calibration)},
                            batches);
          },
          "model"_a, "weights"_a = "int8", py::kw_only(), "activations"_a = "float32",
          "samples"_a = py::none(), "calibration"_a = "mse", "group_size"_a = py::none(),
          "targets"_a = py::none(), "exclude"_a = py::none(),
          "A copy with 'float16', 'bfloat16', 'int8' or 'int4' weights. Activations are 'float32', or int8: "
          "'dynamic', or 'static' with ranges from the batches in `samples`.")
      .def(
          "prepare_quantization_aware",
          [](Module& model, const GivenBatches& samples, const std::string& calibration,
             const Patterns& targets, const Patterns& exclude) {
            const SampleBatches batches = sampleBatchesOf(samples);
            const py::gil_scoped_release released;
            return prepareQuantizationAware(
                model, batches, {listOf(targets), listOf(exclude), calibrationNamed(calibration)});
          },
          "model"_a, "samples"_a, py::kw_only(), "calibration"_a = "mse", "targets"_a = py::none(),
          "exclude"_a = py::none(),
          "A trainable copy that rounds weights and activations as a static int8 model does.")
      .def("finish_quantization_aware", finishQuantizationAware, "prepared"_a, ReleaseGil(),
           "The int8 model that computes what a prepared one now does.")
      .def(
          "compare_quantized",
          [](Module& original, Module& quantized, const GivenBatches& samples, double seconds) {
            const SampleBatches batches = sampleBatchesOf(samples);
            const py::gil_scoped_release released;
            return compareQuantized(original, quantized, batches, seconds);
          },
          "original"_a, "quantized"_a, "samples"_a, py::kw_only(), "seconds"_a = 0.5,
          "The size, speed and error of a quantised model beside the original.");
}

}  // namespace lz::python
