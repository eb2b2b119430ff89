// Keeps users' converters, and lists them with the built-in ones.
#include "formats/import/user_converters.hpp"

#include <mutex>

#include "core/message.hpp"
#include "formats/mnn/mnn_format.hpp"
#include "formats/ncnn/ncnn_format.hpp"
#include "formats/onnx/onnx_format.hpp"
#include "formats/torch/torch_format.hpp"

namespace lz {
namespace {

struct ConvertingFormat {
  std::string_view name;
  std::map<std::string, std::string> (*builtInOps)();
};

constexpr ConvertingFormat kFormats[] = {{"onnx", builtInOnnxOps},
                                         {"ncnn", builtInNcnnLayers},
                                         {"torch", builtInTorchOps},
                                         {"mnn", builtInMnnOps}};

const ConvertingFormat& formatNamed(const std::string& name) {
  std::string names;
  for (const ConvertingFormat& format : kFormats) {
    if (format.name == name) return format;
    names += message(names.empty() ? "\"" : ", \"", format.name, "\"");
  }
  fail("there are no converters for the format \"", name, "\", only for ", names);
}

struct Registry {
  std::mutex mutex;
  std::map<std::string, UserConverters> byFormat;
};

// Never destroyed: a converter may belong to an interpreter that has ended by then.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

void registerConverter(const std::string& format, const std::string& op, Converter converter) {
  formatNamed(format);
  if (op.empty()) fail("a converter needs the name of its op");
  const std::scoped_lock lock(registry().mutex);
  UserConverters& converters = registry().byFormat[format];
  converters[op].swap(converter);
  if (!converters[op]) converters.erase(op);
}

UserConverters userConverters(const std::string& format) {
  const std::scoped_lock lock(registry().mutex);
  return registry().byFormat[format];
}

std::map<std::string, std::string> convertedOps(const std::string& format) {
  std::map<std::string, std::string> ops = formatNamed(format).builtInOps();
  for (const auto& entry : userConverters(format)) ops[entry.first] = "registered";
  return ops;
}

}  // namespace lz
