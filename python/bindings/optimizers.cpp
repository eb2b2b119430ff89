// Optimizers and their schedules.
#include "lazulite/optim/optimizers.hpp"
#include "lazulite/optim/backward.hpp"
#include "lazulite/optim/schedule.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

std::unique_ptr<Optimizer> optimizerWith(const std::string& kind, const OptimizerSettings& settings) {
  const auto get = [&](const std::string& name) { return settings.at(name); };
  const auto on = [&](const std::string& name) { return get(name) != 0; };
  const VARPS none;
  if (kind == "SGD") {
    return std::make_unique<SGD>(none, SGDOptions{get("lr"), get("momentum"), get("dampening"),
                                                  get("weight_decay"), on("nesterov"), on("maximize")});
  }
  if (kind == "RMSprop") {
    return std::make_unique<RMSprop>(
        none, RMSpropOptions{get("lr"), get("alpha"), get("eps"), get("weight_decay"), get("momentum"),
                             on("centered"), on("maximize")});
  }
  if (kind == "Adafactor") {
    return std::make_unique<Adafactor>(
        none, AdafactorOptions{get("lr"), get("beta2_decay"), get("eps1"), get("eps2"), get("d"),
                               get("weight_decay"), on("maximize")});
  }
  const AdamOptions options{get("lr"),           get("beta1"),  get("beta2"),  get("eps"),
                            get("weight_decay"), on("amsgrad"), on("maximize")};
  if (on("decoupled_weight_decay")) return std::make_unique<AdamW>(none, options);
  return std::make_unique<Adam>(none, options);
}

void bindOptimizer(Package& package) {
  py::class_<Optimizer>(package.optim, "_Optimizer")
      .def(py::init(&optimizerWith), "kind"_a, "settings"_a)
      .def(
          "step",
          [](Optimizer& optimizer, const OptionalVariable& loss) {
            loss ? optimizer.step(loss) : optimizer.step();
          },
          "loss"_a = py::none(), ReleaseGil(),
          "Updates the parameters by the gradient of `loss`, or by those from `accumulate` or `backward`. "
          "The forward "
          "pass, the backward pass and the update run as one plan.")
      .def("accumulate", &Optimizer::accumulate, "loss"_a, ReleaseGil(),
           "Adds the gradient of `loss` to those of the next step.")
      .def("_zero_grad", &Optimizer::zeroGrad, ReleaseGil())
      .def(
          "set_clipping",
          [](Optimizer& optimizer, std::optional<double> maxNorm, std::optional<double> maxValue) {
            optimizer.setClipping({maxNorm, maxValue});
          },
          "max_norm"_a = py::none(), "max_value"_a = py::none(),
          "From now on each step limits every gradient element, and then the gradients' joint 2-norm.")
      .def("state_dict", &Optimizer::stateDict,
           "The groups' settings and the parameters' state, as constants by name.")
      .def("load_state_dict", &Optimizer::loadStateDict, "state_dict"_a,
           "Restores what `state_dict` gave, all or nothing.")
      .def("_add_group",
           [](Optimizer& optimizer, const VariableList& parameters, const OptimizerSettings& overrides) {
             return optimizer.addGroup(parameters, overrides);
           })
      .def("_parameters", &Optimizer::parameters)
      .def("_settings", &Optimizer::settings)
      .def("_set_setting", &Optimizer::setSetting);

  package.utils
      .def(
          "clip_grad_norm_",
          [](const VariableList& parameters, double maxNorm, double p) {
            return clipGradientNorm(parameters, maxNorm, p);
          },
          "parameters"_a, "max_norm"_a, "norm_type"_a = 2.0, ReleaseGil(),
          "Scales the gradients down to a joint norm, and returns the norm that they had. An optimizer's "
          "`set_clipping` does this inside the step, which is faster.")
      .def(
          "clip_grad_value_",
          [](const VariableList& parameters, double limit) { clipGradientValue(parameters, limit); },
          "parameters"_a, "clip_value"_a, ReleaseGil(), "Limits each element of the gradients.");
}

/// A Python class for one way of making a schedule. pybind11 needs a C++ class for each, which `Unique`
/// gives.
template <int Unique, typename... Arguments, typename... Extra>
void bindSchedule(Package& package, const char* name, const char* description,
                  Schedule (*make)(Optimizer&, Arguments...), const Extra&... extra) {
  struct Kind : Schedule {
    explicit Kind(Schedule made) : Schedule(std::move(made)) {}
  };
  py::class_<Kind, Schedule>(package.schedules, name, description)
      .def(py::init([make](Optimizer& optimizer, Arguments... arguments) {
             return Kind(make(optimizer, arguments...));
           }),
           "optimizer"_a, extra..., py::keep_alive<1, 2>());
}

Schedule oneCycle(Optimizer& optimizer, const std::variant<double, std::vector<double>>& peak,
                  std::optional<int64_t> steps, std::optional<int64_t> epochs,
                  std::optional<int64_t> stepsPerEpoch, double warmupShare, const std::string& shape,
                  bool cycleMomentum, double leastMomentum, double mostMomentum, double startDivisor,
                  double endDivisor) {
  if (!steps && !(epochs && stepsPerEpoch))
    throw Error("OneCycleLR needs total_steps, or epochs and steps_per_epoch");
  if (shape != "cos" && shape != "linear")
    throw Error("anneal_strategy is \"cos\" or \"linear\", not \"" + shape + "\"");
  const auto* listed = std::get_if<std::vector<double>>(&peak);
  const std::vector<double> peaks =
      listed ? *listed : std::vector(optimizer.groupCount(), std::get<double>(peak));
  if (peaks.size() != optimizer.groupCount()) throw Error("OneCycleLR: max_lr needs one rate for each group");
  for (size_t group = 0; group < peaks.size(); ++group) optimizer.setSetting(group, "lr", peaks[group]);
  return Schedule::oneCycle(optimizer,
                            {steps ? *steps : *epochs * *stepsPerEpoch, warmupShare, startDivisor, endDivisor,
                             shape == "linear", cycleMomentum, leastMomentum, mostMomentum});
}

void bindSchedules(Package& package) {
  py::class_<Schedule>(package.schedules, "LRScheduler", "The base of the schedules.")
      .def("step", &Schedule::step, "Gives the optimizer the next step's rates.")
      .def("get_last_lr", &Schedule::rates, "The rate that each group was last given.")
      .def_property_readonly("last_epoch", &Schedule::stepCount, "The number of calls of `step`.")
      .def("state_dict", &Schedule::stateDict, "The position and the base rates.")
      .def("load_state_dict", &Schedule::loadStateDict, "state_dict"_a, "Goes on from a `state_dict`.");
  bindSchedule<0>(
      package, "StepLR", "Multiplies the rate by `gamma` every `step_size` steps.",
      +[](Optimizer& optimizer, int64_t period, double factor) {
        return Schedule(optimizer, stepDecay(period, factor));
      },
      "step_size"_a, "gamma"_a = 0.1);
  bindSchedule<1>(
      package, "CosineAnnealingLR", "Half a cosine wave, down to `eta_min` in `T_max` steps.",
      +[](Optimizer& optimizer, int64_t steps, double least) {
        return Schedule(optimizer, cosineDecay(steps, least));
      },
      "T_max"_a, "eta_min"_a = 0.0);
  bindSchedule<2>(
      package, "LinearLR", "A warm-up: a straight line between two factors of the rate.",
      +[](Optimizer& optimizer, double start, double end, int64_t steps) {
        return Schedule(optimizer, linearWarmup(steps, start, end));
      },
      "start_factor"_a = 1.0 / 3, "end_factor"_a = 1.0, "total_iters"_a = 5);
  bindSchedule<3>(
      package, "LambdaLR", "Multiplies the first rate by a function of the step.",
      +[](Optimizer& optimizer, const py::function& factor) {
        return Schedule(optimizer,
                        [factor](int64_t step, double base) { return base * factor(step).cast<double>(); });
      },
      "lr_lambda"_a);
  bindSchedule<4>(
      package, "SequentialLR", "Each schedule in turn. List them in the order in which they were made.",
      +[](Optimizer& optimizer, const std::vector<Schedule>& parts, const Ints& milestones) {
        if (!parts.empty() && &parts[0].optimizer() != &optimizer)
          throw Error("SequentialLR: the schedules are another optimizer's");
        return Schedule::sequential(parts, milestones);
      },
      "schedulers"_a, "milestones"_a);
  bindSchedule<5>(package, "OneCycleLR",
                  "Up to `max_lr` and down again, with the momentum going the other way.", oneCycle,
                  "max_lr"_a, "total_steps"_a = py::none(), "epochs"_a = py::none(),
                  "steps_per_epoch"_a = py::none(), "pct_start"_a = 0.3, "anneal_strategy"_a = "cos",
                  "cycle_momentum"_a = true, "base_momentum"_a = 0.85, "max_momentum"_a = 0.95,
                  "div_factor"_a = 25.0, "final_div_factor"_a = 1e4);
}

}  // namespace

void bindOptimizers(Package& package) {
  bindOptimizer(package);
  bindSchedules(package);
}

}  // namespace lz::python
