// The layers that hold state, and the initialisers. lazulite/nn/ derives PyTorch's variants from them.
#include "lazulite/nn/layers.hpp"

#include "lazulite/narrow.hpp"
#include "lazulite/nn/init.hpp"
#include "lazulite/nn/recurrent.hpp"
#include "lazulite/nn/summary.hpp"
#include "lazulite/nn/transformer.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/reduction.hpp"
#include "module_class.hpp"

namespace lz::python {
namespace {

Sequential makeSequential(const py::args& layers) {
  Sequential sequence;
  const auto add = [&](const std::string& name, py::handle layer) {
    const ModulePtr module = sharedModule(layer);
    if (!module)
      throw TypeError(std::string("Sequential takes modules, not ") + Py_TYPE(layer.ptr())->tp_name);
    sequence.append(name, module);
  };
  if (layers.size() == 1 && py::isinstance<py::dict>(layers[0])) {
    for (const auto& [name, layer] : layers[0].cast<py::dict>()) add(py::str(name), layer);
  } else {
    for (size_t i = 0; i < layers.size(); ++i) add(std::to_string(i), layers[i]);
  }
  return sequence;
}

/// The names at an index or a slice, by Python's rules.
py::object namesAt(const Sequential& sequence, const py::object& key) {
  py::list names;
  for (const auto& child : sequence.children()) names.append(child.name);
  return names.attr("__getitem__")(key);
}

void bindSequential(Package& package) {
  ModuleClass<Sequential>(package.nn, "Sequential",
                          "Calls its children in turn. It takes modules, or one dictionary of named ones.")
      .def(py::init(&makeSequential))
      .def("__len__", &Sequential::size)
      .def("__iter__",
           [](const py::object& self) -> py::typing::Iterator<Module> { return self.attr("children")(); })
      .def(
          "__getitem__",
          [](const Sequential& sequence, const py::object& key) -> py::object {
            const py::object names = namesAt(sequence, key);
            if (py::isinstance<py::str>(names)) return py::cast(sequence.child(names.cast<std::string>()));
            py::dict part;
            for (const py::handle name : names) part[name] = sequence.child(name.cast<std::string>());
            return py::type::of<Sequential>()(part);
          },
          "index"_a)
      .def(
          "__setitem__",
          [](Sequential& sequence, int64_t index, const ModulePtr& module) {
            sequence.replaceChild(namesAt(sequence, py::int_(index)).cast<std::string>(), module);
          },
          "index"_a, "module"_a)
      .def(
          "append",
          [](const py::object& self, const ModulePtr& module) {
            self.cast<Sequential&>().append(module);
            return self;
          },
          "module"_a, "Adds a module at the end, and returns the sequence.");
}

void bindDense(Package& package) {
  ModuleClass<Linear>(package.nn, "Linear", "`x @ weight.T + bias`.")
      .def(py::init([](int64_t in, int64_t out, bool bias) { return Linear(in, out, bias); }),
           "in_features"_a, "out_features"_a, "bias"_a = true)
      .def_property_readonly("in_features", [](const Linear& layer) { return weightShape(layer).at(1); })
      .def_property_readonly("out_features", [](const Linear& layer) { return weightShape(layer).at(0); });
  ModuleClass<Embedding>(package.nn, "Embedding",
                         "Looks up rows of `weight`. Row `padding_idx` is not trained.")
      .def(py::init([](int64_t rows, int64_t size, std::optional<int64_t> padding) {
             return Embedding(rows, size, padding);
           }),
           "num_embeddings"_a, "embedding_dim"_a, "padding_idx"_a = py::none())
      .def_property_readonly("num_embeddings",
                             [](const Embedding& layer) { return weightShape(layer).at(0); })
      .def_property_readonly("embedding_dim", [](const Embedding& layer) { return weightShape(layer).at(1); })
      .def_property_readonly("padding_idx", &Embedding::paddingIndex);
  ModuleClass<PReLU>(package.nn, "PReLU", "A leaky ReLU whose slopes are trained.")
      .def(py::init([](int64_t channels, double slope) { return PReLU(channels, slope); }),
           "num_parameters"_a = 1, "init"_a = 0.25);
}

void bindDropout(Package& package) {
  ModuleClass<Dropout> type(
      package.nn, "Dropout",
      "In training, zeroes each element, channel or sample with probability `p`, and scales the rest.");
  type.def(py::init([](double p, const std::string& unit) {
    using enum Dropout::Unit;
    return Dropout(p, choose<Dropout::Unit>(
                          "unit", unit, {{"element", Element}, {"channel", Channel}, {"sample", Sample}}));
  }));
  // `inplace` is an attribute of the Python object, which `py::init` does not see.
  const py::object construct = type.attr("__init__");
  type.attr("__init__") = py::cpp_function(
      [construct](const py::object& self, double p, bool inplace, const std::string& unit) {
        construct(self, p, unit);
        self.attr("inplace") = inplace;
      },
      py::name("Dropout"), py::is_method(type), "p"_a = 0.5, "inplace"_a = false, py::kw_only(),
      "unit"_a = "element");
  type.def(
          "forward",
          [](const py::object& self, const py::object& input) {
            VARP result = forwardInCpp(self.cast<Module&>(), {input.cast<VARP>()})[0];
            if (isVariable(input.ptr()) && py::getattr(self, "inplace", py::bool_(false)).cast<bool>())
              assign(input.ptr(), result);
            return result;
          },
          "input"_a, "With `inplace`, the input becomes the result too.")
      .def_property("p", &Dropout::probability, &Dropout::setProbability);
}

Sizes sizesFor(int rank, const Ints& given) { return Sizes(given).forRank(rank); }

ConvLayerOptions convOptions(const Ints& kernel, const Ints& stride, const py::object& padding,
                             const Ints& dilation, int64_t groups, bool bias, const std::string& mode) {
  using enum PadMode;
  const auto rank = static_cast<int>(kernel.size());
  ConvLayerOptions options{
      sizesFor(rank, stride),
      Ints(rank, 0),
      sizesFor(rank, dilation),
      groups,
      bias,
      choose<PadMode>("padding_mode", mode,
                      {{"zeros", Constant}, {"reflect", Reflect}, {"replicate", Edge}, {"circular", Wrap}})};
  if (!py::isinstance<py::str>(padding)) {
    options.padding = sizesFor(rank, intsOf(padding));
  } else if (choose<bool>("padding", padding.cast<std::string>(), {{"valid", false}, {"same", true}})) {
    if (options.stride != Ints(rank, 1)) throw Error("padding=\"same\" needs a stride of 1");
    options.padding = samePadding(kernel, options.dilation);
  }
  return options;
}

/// `inAxis` is the weight's axis of the input channels.
template <typename Layer>
void addConvProperties(ModuleClass<Layer>& type, int inAxis) {
  for (const int axis : {0, 1}) {
    type.def_property_readonly(axis == inAxis ? "in_channels" : "out_channels", [axis](const Layer& layer) {
      return weightShape(layer).at(axis) * (axis == 1 ? layer.options().groups : 1);
    });
  }
  using Options = std::remove_cvref_t<decltype(std::declval<Layer>().options())>;
  for (const auto& [name, sizes] :
       {std::pair{"stride", &Options::stride}, std::pair{"padding", &Options::padding},
        std::pair{"dilation", &Options::dilation}}) {
    type.def_property_readonly(name, [sizes](const Layer& layer) {
      const Sizes& given = layer.options().*sizes;
      return IntList{given.size() == 1 ? given.forRank(static_cast<int>(weightShape(layer).size()) - 2)
                                       : Ints(given)};
    });
  }
  type.def_property_readonly("groups", [](const Layer& layer) { return layer.options().groups; })
      .def_property_readonly("kernel_size", [](const Layer& layer) {
        const Shape shape = weightShape(layer);
        return IntList{{shape.begin() + 2, shape.end()}};
      });
}

template <int Rank>
void bindConvsOfRank(Package& package, const char* name, const char* transposedName) {
  using Plain = OfRank<Conv, ConvLayerOptions, Rank>;
  ModuleClass<Plain, Conv>(package.nn, name, "A convolution. `padding` may also be \"valid\" or \"same\".")
      .def(py::init([](int64_t in, int64_t out, const IntList& size, const IntList& stride,
                       const py::object& padding, const IntList& dilation, int64_t groups, bool bias,
                       const std::string& mode) {
             const Sizes kernel = sizesFor(Rank, size);
             return Plain(in, out, kernel,
                          convOptions(kernel, stride, padding, dilation, groups, bias, mode));
           }),
           "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0,
           "dilation"_a = 1, "groups"_a = 1, "bias"_a = true, "padding_mode"_a = "zeros");
  using Transposed = OfRank<ConvTranspose, ConvTransposeLayerOptions, Rank>;
  ModuleClass<Transposed, ConvTranspose>(package.nn, transposedName, "The adjoint of a convolution.")
      .def(py::init([](int64_t in, int64_t out, const IntList& size, const IntList& stride,
                       const IntList& padding, const IntList& extra, int64_t groups, bool bias,
                       const IntList& dilation) {
             return Transposed(in, out, sizesFor(Rank, size),
                               {sizesFor(Rank, stride), sizesFor(Rank, padding), sizesFor(Rank, extra),
                                sizesFor(Rank, dilation), groups, bias});
           }),
           "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0,
           "output_padding"_a = 0, "groups"_a = 1, "bias"_a = true, "dilation"_a = 1);
}

void bindConvs(Package& package) {
  ModuleClass<Conv> plain(package.nn, "_Conv");
  addConvProperties(plain, 1);
  ModuleClass<ConvTranspose> transposed(package.nn, "_ConvTranspose");
  addConvProperties(transposed, 0);
  bindConvsOfRank<1>(package, "Conv1d", "ConvTranspose1d");
  bindConvsOfRank<2>(package, "Conv2d", "ConvTranspose2d");
  bindConvsOfRank<3>(package, "Conv3d", "ConvTranspose3d");
}

void bindNorms(Package& package) {
  py::class_<NormLayer, Module, std::shared_ptr<NormLayer>>(package.nn, "_Norm")
      .def_readwrite("eps", &NormLayer::epsilon);
  ModuleClass<BatchNorm, NormLayer>(package.nn, "BatchNorm",
                                    "Normalises each channel of [N, C] or [N, C, ...] over the batch.")
      .def(py::init([](int64_t channels, double epsilon, double momentum, bool affine, bool tracks) {
             return BatchNorm(channels, {epsilon, momentum, affine, tracks});
           }),
           "num_features"_a, "eps"_a = 1e-5, "momentum"_a = 0.1, "affine"_a = true,
           "track_running_stats"_a = true)
      .def_readwrite("momentum", &BatchNorm::momentum);
  for (const char* alias : {"BatchNorm1d", "BatchNorm2d", "BatchNorm3d"})
    package.nn.attr(alias) = package.nn.attr("BatchNorm");
  ModuleClass<LayerNorm, NormLayer>(package.nn, "LayerNorm", "Normalises over the last axes.")
      .def(py::init([](const IntList& shape, double epsilon, bool affine, bool bias) {
             return LayerNorm(Ints(shape), epsilon, affine, bias);
           }),
           "normalized_shape"_a, "eps"_a = 1e-5, "elementwise_affine"_a = true, "bias"_a = true);
  ModuleClass<RMSNorm, NormLayer>(
      package.nn, "RMSNorm",
      "Divides by the root mean square over the last axes. `eps` defaults to float32's.")
      .def(py::init([](const IntList& shape, std::optional<double> epsilon, bool affine) {
             return RMSNorm(Ints(shape), epsilon.value_or(std::numeric_limits<float>::epsilon()), affine);
           }),
           "normalized_shape"_a, "eps"_a = py::none(), "elementwise_affine"_a = true);
  ModuleClass<GroupNorm, NormLayer>(package.nn, "GroupNorm", "Normalises each sample's groups of channels.")
      .def(py::init([](int64_t groups, int64_t channels, double epsilon, bool affine) {
             return GroupNorm(groups, channels, epsilon, affine);
           }),
           "num_groups"_a, "num_channels"_a, "eps"_a = 1e-5, "affine"_a = true);
  ModuleClass<InstanceNorm, NormLayer>(package.nn, "InstanceNorm",
                                       "Normalises each channel of each sample of [N, C, ...].")
      .def(py::init([](int64_t channels, double epsilon, bool affine) {
             return InstanceNorm(channels, epsilon, affine);
           }),
           "num_features"_a, "eps"_a = 1e-5, py::kw_only(), "affine"_a = false);
}

void bindSequenceLayers(Package& package) {
  ModuleClass<Recurrent>(package.nn, "RNNBase", "The base of LSTM, GRU and RNN.")
      .def(py::init([](const std::string& cell, int64_t in, int64_t hidden, int64_t layers, bool bias,
                       bool batchFirst, double dropout, bool bidirectional) {
             using enum RecurrentCell;
             return Recurrent(
                 choose<RecurrentCell>("the cell", cell,
                                       {{"lstm", Lstm}, {"gru", Gru}, {"tanh", Tanh}, {"relu", Relu}}),
                 in, hidden, {layers, bias, batchFirst, dropout, bidirectional});
           }),
           "cell"_a, "input_size"_a, "hidden_size"_a, "num_layers"_a, "bias"_a, "batch_first"_a, "dropout"_a,
           "bidirectional"_a)
      .def_property_readonly("input_size",
                             [](const Recurrent& layer) { return layer.variable("weight_ih_l0").size(1); })
      .def_property_readonly("hidden_size",
                             [](const Recurrent& layer) { return layer.variable("weight_hh_l0").size(1); })
      .def_property_readonly("num_layers", [](const Recurrent& layer) { return layer.options().layers; });

  ModuleClass<MultiheadAttention>(package.nn, "MultiheadAttention",
                                  "Attention with projections before and after it.")
      .def(py::init([](int64_t size, int64_t heads, double dropout, bool bias, std::optional<int64_t> keySize,
                       std::optional<int64_t> valueSize, bool batchFirst) {
             return MultiheadAttention(size, heads, {dropout, bias, keySize, valueSize, batchFirst});
           }),
           "embed_dim"_a, "num_heads"_a, "dropout"_a = 0.0, "bias"_a = true, py::kw_only(),
           "kdim"_a = py::none(), "vdim"_a = py::none(), "batch_first"_a = false)
      .def(
          "forward",
          [](const MultiheadAttention& layer, const VARP& query, const VARP& key, const VARP& value,
             const OptionalVariable& padding, bool needsWeights, const OptionalVariable& pairs, bool averages,
             bool causal) {
            const AttentionMasks masks{pairs, padding, causal};
            VARP weights = needsWeights ? layer.attentionWeights(query, key, masks) : VARP();
            if (weights && averages) weights = mean(weights, {-3});
            return std::pair(layer.attend(query, key, value, masks), OptionalVariable{weights});
          },
          "query"_a, "key"_a, "value"_a, "key_padding_mask"_a = py::none(), "need_weights"_a = true,
          "attn_mask"_a = py::none(), "average_attn_weights"_a = true, "is_causal"_a = false,
          "The output, and the attention's weights before dropout, which are computed only if they are read. "
          "A bool mask is True where a query may not look.");

  ModuleClass<TransformerLayer>(package.nn, "TransformerLayer",
                                "The base of the encoder's and the decoder's layer.")
      .def(py::init([](bool decoder, int64_t size, int64_t heads, int64_t feedForward, double dropout,
                       const std::string& activation, double epsilon, bool batchFirst, bool normFirst,
                       bool bias) {
             using enum TransformerLayer::Role;
             return TransformerLayer(
                 decoder ? Decoder : Encoder, size, heads,
                 {feedForward, dropout, activation, epsilon, batchFirst, normFirst, bias});
           }),
           "decoder"_a, "d_model"_a, "nhead"_a, "dim_feedforward"_a, "dropout"_a, "activation"_a,
           "layer_norm_eps"_a, "batch_first"_a, "norm_first"_a, "bias"_a)
      .def("_transform",
           [](const TransformerLayer& layer, const VARP& x, const OptionalVariable& pairs,
              const OptionalVariable& padding, bool causal, const OptionalVariable& memory,
              const OptionalVariable& memoryPairs, const OptionalVariable& memoryPadding, bool memoryCausal) {
             return layer.transform(x, {pairs, padding, causal}, memory,
                                    {memoryPairs, memoryPadding, memoryCausal});
           });
}

/// As in PyTorch, an initialiser returns the variable that it wrote.
template <typename... Arguments, typename... Extra>
void bindInitialiser(Package& package, const char* name, void (*write)(const VARP&, Arguments...),
                     const Extra&... extra) {
  package.init.def(
      name,
      [write](const VARP& x, Arguments... arguments) {
        write(x, arguments...);
        return x;
      },
      py::arg("tensor").noconvert(), extra..., ReleaseGil());
}

template <auto Write>
void kaiming(const VARP& x, double slope, const std::string& mode, const std::string& activation) {
  Write(x, choose<init::Fan>("mode", mode, {{"fan_in", init::Fan::In}, {"fan_out", init::Fan::Out}}),
        init::gain(activation, slope));
}

void bindInitialisers(Package& package) {
  package.init.def(
      "calculate_gain",
      [](const std::string& name, std::optional<double> slope) {
        return init::gain(name, slope.value_or(0.01));
      },
      "nonlinearity"_a, "param"_a = py::none(),
      "The factor on a layer's deviation that makes up for its activation.");
  bindInitialiser(package, "constant_", init::constant, "val"_a, "Fills with one number.");
  bindInitialiser(package, "zeros_", +[](const VARP& x) { init::constant(x, 0); }, "Fills with 0.");
  bindInitialiser(package, "ones_", +[](const VARP& x) { init::constant(x, 1); }, "Fills with 1.");
  bindInitialiser(package, "eye_", init::identity, "Makes a matrix the identity.");
  bindInitialiser(package, "uniform_", init::uniform, "a"_a = 0.0, "b"_a = 1.0, "Draws from [a, b).");
  bindInitialiser(package, "normal_", init::normal, "mean"_a = 0.0, "std"_a = 1.0,
                  "Draws from a normal distribution.");
  bindInitialiser(package, "trunc_normal_", init::truncatedNormal, "mean"_a = 0.0, "std"_a = 1.0,
                  "a"_a = -2.0, "b"_a = 2.0,
                  "Draws from the part of a normal distribution that lies in [a, b].");
  bindInitialiser(package, "xavier_uniform_", init::xavierUniform, "gain"_a = 1.0,
                  "Uniform, scaled by both fans.");
  bindInitialiser(package, "xavier_normal_", init::xavierNormal, "gain"_a = 1.0,
                  "Normal, scaled by both fans.");
  bindInitialiser(package, "orthogonal_", init::orthogonal, "gain"_a = 1.0,
                  "Draws orthonormal rows or columns.");
  bindInitialiser(package, "kaiming_uniform_", kaiming<init::kaimingUniform>, "a"_a = 0.0,
                  "mode"_a = "fan_in", "nonlinearity"_a = "leaky_relu",
                  "Uniform, scaled by one fan and the activation's gain.");
  bindInitialiser(package, "kaiming_normal_", kaiming<init::kaimingNormal>, "a"_a = 0.0, "mode"_a = "fan_in",
                  "nonlinearity"_a = "leaky_relu", "Normal, scaled by one fan and the activation's gain.");
}

}  // namespace

void bindLayers(Package& package) {
  bindSequential(package);
  bindDense(package);
  bindDropout(package);
  bindConvs(package);
  bindNorms(package);
  bindSequenceLayers(package);
  bindInitialisers(package);
  package.top.def(
      "summary",
      [](const ModulePtr& module, const VariableList& inputs, int depth) {
        return summary(*module, inputs, depth);
      },
      "module"_a, "inputs"_a = py::tuple(), "depth"_a = 3,
      "A table of the modules with their parameter counts and, given a list of example inputs, their output "
      "types.");
}

}  // namespace lz::python
