// From a configuration to its nodes.
#include "pipeline/graph/node.hpp"

namespace lz::pipelines {
namespace {

// They also bound the recursion, and packages that name each other.
constexpr int kMostLevels = 16;
constexpr int kMostNodes = 1024;

std::vector<Wire> wiresIn(const Settings& node, bool areInputs) {
  const char* key = areInputs ? "input" : "output";
  std::vector<Wire> wires;
  for (const std::string& text : node.texts(key)) {
    const size_t sign = text.find('=');
    std::string source = text.substr(sign + 1);
    const Wire::Mark mark = source.starts_with('*')   ? Wire::Mark::Flatten
                            : source.starts_with('+') ? Wire::Mark::Broadcast
                                                      : Wire::Mark::None;
    if (mark != Wire::Mark::None) source.erase(0, 1);
    const std::string target = sign == std::string::npos ? source : text.substr(0, sign);
    if (source.empty() || target.empty() || (source + target).find_first_of("=*+") != std::string::npos)
      fail("\"", text, "\" is no wire such as \"x\", \"x=y\", \"x=*y\" or \"x=+y\"");
    wires.push_back(areInputs ? Wire{source, target, mark} : Wire{target, source, mark});
  }
  if (wires.empty()) fail("\"", key, "\" is empty");
  return wires;
}

List innerNames(std::span<const Wire> wires) {
  List names;
  for (const Wire& wire : wires) names.emplace_back(wire.inner);
  return names;
}

class GraphBuilder {
 public:
  GraphBuilder(const PipelineOptions& options, std::shared_ptr<RunCounts> counts)
      : options_(options), counts_(std::move(counts)) {}

  GraphNode build(const Value& given, const Package& package, int level) {
    if (level > kMostLevels) fail("nodes nest more than ", kMostLevels, " levels deep");
    if (++nodes_ > kMostNodes) fail("there are more than ", kMostNodes, " nodes");
    const bool isWrapped = given.find("type").isNull() && !given.find("pipeline").isNull();
    const Value& config = isWrapped ? given["pipeline"] : given;
    const Settings settings(config);
    GraphNode node{wiresIn(settings, true), wiresIn(settings, false)};
    node.takesImage.resize(node.inputs.size());
    constexpr void (GraphBuilder::* kFillers[])(GraphNode&, const Value&, const Package&, int) = {
        &GraphBuilder::fillPipeline, &GraphBuilder::fillTask, &GraphBuilder::fillInference,
        &GraphBuilder::fillCond};
    (this->*kFillers[settings.choice("type", {"Pipeline", "Task", "Inference", "Cond"})])(node, config,
                                                                                          package, level + 1);
    flattenMarkedWires(node);
    return node;
  }

 private:
  void fillPipeline(GraphNode& node, const Value& config, const Package& package, int level) {
    const Settings settings(config);
    std::vector<GraphNode> steps;
    for (const Value& step : settings.list("tasks"))
      steps.push_back(withContext([&] { return build(step, package, level); }, "task ", steps.size(), ": "));
    makeSequence(node, std::move(steps));
  }

  void fillTask(GraphNode& node, const Value& config, const Package& package, int /*level*/) {
    const size_t count = node.outputs.size();
    BuiltTask built = buildTask({config, package, options_, counts_, node.inputs.size(), count});
    node.takesImage[0] = built.takesImage;
    node.task = [run = std::move(built.run), name = taskNameOf(config), count](const Columns& inputs) {
      Columns outputs = run(inputs);
      if (outputs.size() != count)
        fail(name, ": it gave ", outputs.size(), " outputs, but its node names ", count);
      for (const List& output : outputs) {
        if (output.size() != inputs[0].size())
          fail(name, ": it gave ", output.size(), " results for ", inputs[0].size(), " samples");
      }
      return outputs;
    };
  }

  void fillInference(GraphNode& node, const Value& config, const Package& package, int level) {
    const std::string name = Settings(config["params"]).text("model");
    GraphNode inner = withContext(
        [&] {
          const Package model = packageNamed(name, package);
          return build(model.readJson("pipeline.json"), model, level);
        },
        "the model \"", name, "\": ");
    if (inner.inputs.size() != node.inputs.size() || inner.outputs.size() != node.outputs.size()) {
      fail("the model \"", name, "\" has ", inner.inputs.size(), " inputs and ", inner.outputs.size(),
           " outputs, but its node names ", node.inputs.size(), " and ", node.outputs.size());
    }
    node.takesImage = inner.takesImage;
    node.task = std::move(inner.task);
  }

  void fillCond(GraphNode& node, const Value& config, const Package& package, int level) {
    if (node.inputs.size() < 2) fail("a Cond takes a condition and at least one more input");
    Fields body = config["body"].fields();
    body["input"] = innerNames(std::span(node.inputs).subspan(1));
    body["output"] = innerNames(node.outputs);
    body.try_emplace("type", "Pipeline");
    makeConditional(node, withContext([&] { return build(body, package, level); }, "its body: "));
  }

  Package packageNamed(const std::string& name, const Package& around) const {
    const auto given = options_.packages.find(name);
    if (given != options_.packages.end()) return given->second;
    return withContext([&] { return around.inner(name); }, "it is not among the given packages (",
                       quotedList(keysOf(options_.packages)), "), and ");
  }

  const PipelineOptions& options_;
  std::shared_ptr<RunCounts> counts_;
  int nodes_ = 0;
};

}  // namespace

GraphNode buildGraph(const Value& config, const Package& package, const PipelineOptions& options,
                     const std::shared_ptr<RunCounts>& counts) {
  return GraphBuilder(options, counts).build(config, package, 0);
}

}  // namespace lz::pipelines
