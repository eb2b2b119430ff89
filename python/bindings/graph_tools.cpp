// Control flow, user ops, and the tools for seeing inside a graph.
#include <chrono>

#include "errors.hpp"
#include "lazulite/control_flow.hpp"
#include "lazulite/custom_op.hpp"
#include "lazulite/inspect.hpp"
#include "package.hpp"
#include "scope.hpp"

namespace lz::python {
namespace {

using Function = const py::function&;

VARPS callWith(py::handle function, const VARPS& arguments) {
  return callPython([&] { return flattenVariables(function(*py::cast(arguments))); });
}

/// Choosing a branch and running a loop compute.
py::object withoutGil(const std::function<VARPS()>& build) {
  std::optional<py::gil_scoped_release> release(std::in_place);
  const VARPS results = build();
  release.reset();
  return packVariables(results);
}

py::object branch(const VARP& condition, Function then, Function otherwise, const VariableList& operands) {
  return withoutGil([&] {
    return cond(
        condition, [&] { return callWith(then, operands); }, [&] { return callWith(otherwise, operands); });
  });
}

py::object loopWhile(Function condition, Function body, const VariableList& initial) {
  const auto holds = [&](const VARPS& state) {
    const VARPS verdict = callWith(condition, state);
    if (verdict.size() != 1) throw Error("while_loop: cond_fn must return one variable");
    return verdict[0];
  };
  const auto step = [&](const VARPS& state) { return callWith(body, state); };
  return withoutGil([&] { return whileLoop(holds, step, initial); });
}

py::object loopOver(Function body, const VariableList& initial, const VariableList& sequences, bool reverse) {
  const auto step = [&](const VARPS& state, const VARPS& items) {
    VARPS arguments = state;
    arguments.insert(arguments.end(), items.begin(), items.end());
    return callWith(body, arguments);
  };
  return withoutGil([&] { return scan(step, initial, sequences, reverse); });
}

void bindControlFlow(py::module_& top) {
  top.def("cond", branch, "pred"_a, "true_fn"_a, "false_fn"_a, "operands"_a = py::tuple(),
          "A branch in the graph: `true_fn(*operands)` if `pred` holds, else `false_fn(*operands)`.");
  top.def(
      "while_loop", loopWhile, "cond_fn"_a, "body_fn"_a, "state"_a,
      "A loop in the graph: `state = body_fn(*state)` while `cond_fn(*state)`. Returns the last state, then "
      "whatever else the body returns, stacked.");
  top.def("scan", loopOver, "body_fn"_a, "state"_a, "sequences"_a, py::kw_only(), "reverse"_a = false,
          "A loop over the sequences' first axis: `state = body_fn(*state, *items)`. Returns as `while_loop` "
          "does.");
}

/// A tuple or a list as it is, and anything else as a tuple of one.
py::tuple asSeveral(const py::object& result) {
  const bool isSeveral = py::isinstance<py::tuple>(result) || py::isinstance<py::list>(result);
  return isSeveral ? py::tuple(result) : py::tuple(py::make_tuple(result));
}

CustomOp::Gradient gradientFrom(const std::optional<py::function>& function) {
  if (!function) return {};
  return [held = hold(*function)](const VARPS& inputs, const VARPS& outputs, const VARPS& arriving) {
    return callPython([&] {
      VARPS gradients;
      for (const py::handle each : asSeveral(py::handle(held.get())(inputs, outputs, arriving))) {
        gradients.push_back(each.is_none() ? VARP() : flattenVariables(each).at(0));
      }
      return gradients;
    });
  };
}

CustomOp::ShapeRule shapeRuleFrom(Function function) {
  return [held = hold(function)](const std::vector<Type>& inputs) {
    return callPython([&] {
      py::list arguments;
      for (const Type& type : inputs) arguments.append(py::make_tuple(IntList{type.shape}, type.dtype));
      const py::object result = py::handle(held.get())(*arguments);
      std::vector<Type> types;
      for (const py::handle each :
           py::isinstance<py::list>(result) ? py::tuple(result) : py::tuple(py::make_tuple(result))) {
        if (!py::isinstance<py::tuple>(each) || py::len(each) != 2) {
          throw TypeError("a shape rule must return a (shape, dtype) tuple, or a list of them");
        }
        types.push_back({dtypeFrom(each[py::int_(1)]), intsOf(each[py::int_(0)])});
      }
      return types;
    });
  };
}

CustomOp::Compute computeFrom(Function function) {
  return [held = hold(function)](const std::vector<Tensor>& inputs) {
    return callPython([&] {
      py::list arrays;
      for (const Tensor& tensor : inputs) arrays.append(toNumpy(tensor));
      std::vector<Tensor> results;
      for (const py::handle each : asSeveral(py::handle(held.get())(*arrays))) {
        if (!results.emplace_back(tensorOf(each)))
          throw TypeError("a kernel must return an array, or a tuple of them");
      }
      return results;
    });
  };
}

void bindCustomOp(py::module_& top) {
  py::class_<CustomOp>(top, "CustomOp", "An op of the user's. Make it once, and call it like a function.")
      .def_static(
          "composition",
          [](const std::string& name, Function forward, Function gradient) {
            const auto build = [held = hold(forward)](const VARPS& inputs) {
              return callWith(held.get(), inputs);
            };
            return CustomOp::composition(name, build, gradientFrom(gradient));
          },
          "name"_a, "forward"_a, "gradient"_a,
          "The ops of `forward(*inputs)`, with `gradient(inputs, outputs, output_gradients)` giving each "
          "input's "
          "gradient, or None.")
      .def_static(
          "kernel",
          [](const std::string& name, Function shapeRule, Function compute,
             const std::optional<py::function>& gradient) {
            return CustomOp::kernel(name, shapeRuleFrom(shapeRule), computeFrom(compute),
                                    gradientFrom(gradient));
          },
          "name"_a, "shape_rule"_a, "compute"_a, "gradient"_a = py::none(),
          "`compute(*arrays)` on NumPy arrays. `shape_rule` maps each input's (shape, dtype) to the "
          "result's, or to a "
          "list of them.")
      .def("__call__", [](const CustomOp& op, const py::args& inputs) {
        return packVariables(op(flattenVariables(inputs)));
      });
}

void bindInspection(py::module_& top) {
  py::class_<Profiler>(top, "Profiler",
                       "Times every kernel from now until `stop`, or the end of its `with` block.")
      .def(py::init<bool>(), "by_shape"_a = false)
      .def("stop", &Profiler::stop, "Ends the timing.")
      .def("table", &Profiler::table, "The rows as text.")
      .def(
          "rows",
          [](const Profiler& profiler) {
            std::vector<std::tuple<std::string, int64_t, double>> rows;
            for (const ProfileRow& row : profiler.rows()) rows.emplace_back(row.op, row.calls, row.seconds);
            return rows;
          },
          "(op, calls, seconds), the slowest first. Ops that run as one kernel are joined by '+'.")
      .def(
          "__enter__", [](Profiler& profiler) { return &profiler; }, py::return_value_policy::reference)
      .def("__exit__", [](Profiler& profiler, const py::args& /*raised*/) { profiler.stop(); });
  top.def("_open_nan_check", [] { return OpenScope{std::make_shared<NanCheck>()}; });
  top.def(
      "to_dot", [](const VariableList& outputs) { return toDot(outputs); }, "outputs"_a,
      "The graph under the variables, in Graphviz's DOT language.");
}

/// Runs Python's signal handlers, and throws what they raise: KeyboardInterrupt for Ctrl-C.
void letSignalsInterrupt() {
  using Clock = std::chrono::steady_clock;
  const auto mainThread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  setInterruptCheck([mainThread] {
    // Taking the GIL from a busy thread costs milliseconds.
    constexpr std::chrono::milliseconds kInterval(100);
    static Clock::time_point lastCheck;
    if (PyThread_get_thread_ident() != mainThread || Clock::now() - lastCheck < kInterval) return false;
    const py::gil_scoped_acquire gil;
    lastCheck = Clock::now();
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    return false;
  });
}

}  // namespace

void bindGraphTools(Package& package) {
  bindControlFlow(package.top);
  bindCustomOp(package.top);
  bindInspection(package.top);
  letSignalsInterrupt();
}

}  // namespace lz::python
