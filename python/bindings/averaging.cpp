// Averages of weights over steps, and of gradients over processes.
#include "lazulite/data_parallel.hpp"
#include "lazulite/optim/moving_average.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

void bindMovingAverage(Package& package) {
  const MovingAverageOptions usual;
  py::class_<MovingAverage>(package.optim, "MovingAverage",
                            "An exponential moving average of a model's trainable weights.")
      .def(py::init([](const Module& model, double decay, bool warmup, bool buffers) {
             return std::make_unique<MovingAverage>(model, MovingAverageOptions{decay, warmup, buffers});
           }),
           "model"_a, "decay"_a = usual.decay, py::kw_only(), "warmup"_a = usual.warmup,
           "use_buffers"_a = usual.buffers)
      .def("update", &MovingAverage::update, ReleaseGil(), "Call it after each step of the optimizer.")
      .def("apply", &MovingAverage::apply,
           "Puts the averages into the model. A `with` block does so for its length.")
      .def("restore", &MovingAverage::restore, "Puts the model's own weights back.")
      .def("__enter__", &MovingAverage::apply)
      .def("__exit__", [](MovingAverage& average, const py::args& /*exception*/) { average.restore(); })
      .def("weights", &MovingAverage::weights, "The averages by path.")
      .def("state_dict", &MovingAverage::stateDict, "The averages and the number of updates.")
      .def("load_state_dict", &MovingAverage::loadStateDict, "state_dict"_a,
           "Restores what `state_dict` gave, all or nothing.");
}

void bindDataParallel(Package& package) {
  const auto world = [](const py::object& capsule) -> Communicator& {
    void* pointer = PyCapsule_GetPointer(capsule.ptr(), "lazulite.Communicator");
    if (pointer == nullptr) throw py::error_already_set();
    return *static_cast<Communicator*>(pointer);
  };
  package.optim.def("_rank_and_size", [world](const py::object& capsule) {
    return std::pair(world(capsule).rank(), world(capsule).size());
  });
  py::class_<DataParallel>(package.optim, "_DataParallel")
      .def(py::init(
               [world](const py::object& capsule, Module& model, Optimizer& optimizer, size_t bucketBytes) {
                 return DataParallel(world(capsule), model, optimizer, {bucketBytes});
               }),
           py::keep_alive<1, 3>(), py::keep_alive<1, 4>())
      .def("shard", &DataParallel::shard, "batch"_a, "This process's part of a batch that all of them have.")
      .def(
          "step",
          [](DataParallel& parallel, const OptionalVariable& loss, double weight) {
            return parallel.step(loss, weight);
          },
          "loss"_a, "weight"_a = 1.0, ReleaseGil(),
          "Steps by the mean of the processes' gradients and returns their mean loss. `weight` is what "
          "`loss` is a "
          "mean over, such as the number of samples here.")
      .def("accumulate", &DataParallel::accumulate, "loss"_a, "weight"_a = 1.0, ReleaseGil(),
           "Keeps a part of a batch for the next step, without communicating.")
      .def("average_buffers", &DataParallel::averageBuffers, ReleaseGil(),
           "Makes running statistics the same everywhere.")
      .def("sum", &DataParallel::sum, "value"_a, ReleaseGil(), "The sum of a number over the processes.");
}

}  // namespace

void bindAveraging(Package& package) {
  bindMovingAverage(package);
  bindDataParallel(package);
}

}  // namespace lz::python
