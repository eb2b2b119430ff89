// Data sets, loaders, array and image files, and transforms. `lazulite.data` and `lazulite.transforms` wrap
// them.
#include <pybind11/stl/filesystem.h>

#include "errors.hpp"
#include "lazulite/csv.hpp"
#include "lazulite/image_dataset.hpp"
#include "lazulite/npy.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

using DatasetPtr = std::shared_ptr<Dataset>;
using Pair = std::pair<double, double>;
template <typename Class, typename Parent = Dataset>
using DatasetClass = py::class_<Class, Parent, std::shared_ptr<Class>>;

/// A data set written in Python, whose batches `fetch` collates.
class PythonDataset : public Dataset {
 public:
  PythonDataset(int64_t size, const py::function& fetch, bool repeatable, Ints lengths)
      : size_(size), fetch_(hold(fetch)), repeatable_(repeatable), lengths_(std::move(lengths)) {}

  int64_t size() const override { return size_; }
  VARPS batch(std::span<const int64_t> indices) const override {
    return callPython(
        [&] { return flattenVariables(py::handle(fetch_.get())(Ints(indices.begin(), indices.end()))); });
  }
  bool isRepeatable() const override { return repeatable_; }
  Ints lengths() const override { return lengths_; }

 private:
  int64_t size_;
  std::shared_ptr<PyObject> fetch_;
  bool repeatable_;
  Ints lengths_;
};

ImageFilter filterNamed(const std::string& name) {
  using enum ImageFilter;
  return choose<ImageFilter>("interpolation", name,
                             {{"nearest", Nearest}, {"bilinear", Bilinear}, {"bicubic", Bicubic}});
}

void bindTransforms(py::module_& data) {
  using namespace transforms;
  const auto interval = [](Pair pair) { return Interval{pair.first, pair.second}; };
  py::class_<Transform>(data, "_Transform")
      .def(py::init([](const std::vector<Transform>& parts) {
             Transform all;
             for (const Transform& part : parts) all = all | part;
             return all;
           }),
           "parts"_a)
      .def(
          "__call__", [](const Transform& transform, const Tensor& image) { return transform(image); },
          "image"_a, ReleaseGil());
  data.def("_resize", [](int64_t height, int64_t width,
                         const std::string& filter) { return resize(height, width, filterNamed(filter)); })
      .def("_resize_shorter_side",
           [](int64_t size, const std::string& filter, std::optional<int64_t> longest) {
             return resizeShorterSide(size, filterNamed(filter), longest);
           })
      .def("_center_crop", centerCrop)
      .def("_pad", transforms::pad)
      .def("_random_crop", randomCrop)
      .def("_random_resized_crop",
           [interval](int64_t height, int64_t width, Pair area, Pair ratio, const std::string& filter) {
             return randomResizedCrop(height, width, {interval(area), interval(ratio), filterNamed(filter)});
           })
      .def("_random_horizontal_flip", randomHorizontalFlip)
      .def("_random_vertical_flip", randomVerticalFlip)
      .def("_color_jitter",
           [interval](Pair brightness, Pair contrast, Pair saturation, Pair hue) {
             return colorJitter(
                 {interval(brightness), interval(contrast), interval(saturation), interval(hue)});
           })
      .def("_grayscale", grayscale)
      .def("_to_tensor", toTensor)
      .def("_normalize", transforms::normalize);
}

void bindDatasets(py::module_& data) {
  py::class_<Dataset, DatasetPtr>(data, "_Samples")
      .def("__len__", &Dataset::size)
      .def(
          "batch", [](const Dataset& dataset, const Ints& indices) { return dataset.batch(indices); },
          ReleaseGil());
  data.def("_tensors",
           [](std::vector<Tensor> fields) -> DatasetPtr {
             return std::make_shared<TensorDataset>(std::move(fields));
           })
      .def("_sequences",
           [](std::vector<std::vector<Tensor>> fields, std::vector<Scalar> values, int64_t multiple,
              bool mask) -> DatasetPtr {
             return std::make_shared<SequenceDataset>(std::move(fields),
                                                      Padding{std::move(values), multiple, mask});
           })
      .def("_subset",
           [](const DatasetPtr& whole, Ints indices) -> DatasetPtr {
             return std::make_shared<Subset>(whole, std::move(indices));
           })
      .def("_python_samples",
           [](int64_t size, const py::function& fetch, bool repeatable, Ints lengths) -> DatasetPtr {
             return std::make_shared<PythonDataset>(size, fetch, repeatable, std::move(lengths));
           })
      .def("_hold_out", [](const Ints& labels, double share, uint64_t seed) {
        HoldOut parts = holdOutByClass(labels, share, seed);
        return std::pair(std::move(parts.training), std::move(parts.validation));
      });
  DatasetClass<ImageDataset>(data, "_Images")
      .def(py::init([](const Path& source, const Transform& transform,
                       const std::vector<std::string>& classNames, int channels, int64_t leastSide,
                       size_t cacheBytes) {
        return std::make_shared<ImageDataset>(findImages(source, classNames), transform,
                                              ImageDatasetOptions{{channels, leastSide}, cacheBytes});
      }))
      .def("listing", [](const ImageDataset& dataset) {
        const LabelledImages& images = dataset.images();
        // A folder's name need not be UTF-8.
        const std::vector<py::bytes> names(images.classNames.begin(), images.classNames.end());
        return std::tuple(images.files, images.labels, names, images.skipped);
      });
  DatasetClass<CsvDataset>(data, "_Csv")
      .def(py::init([](const Path& path, const std::string& label, const std::vector<std::string>& features,
                       const std::string& target, const std::vector<std::string>& classNames,
                       std::optional<char> separator, std::optional<char> decimal,
                       std::optional<bool> header) {
        const auto kind = choose<CsvTarget>("target", target,
                                            {{"auto", CsvTarget::Automatic},
                                             {"classes", CsvTarget::Classes},
                                             {"numbers", CsvTarget::Numbers},
                                             {"none", CsvTarget::None}});
        return std::make_shared<CsvDataset>(
            path, CsvOptions{label, features, kind, classNames, separator, decimal, header});
      }))
      .def("names",
           [](const CsvDataset& dataset) { return std::pair(dataset.featureNames(), dataset.classNames()); });
}

void bindLoader(py::module_& data) {
  using Epoch = DataLoader::Epoch;
  py::class_<Epoch>(data, "_Epoch")
      .def("done", &Epoch::done)
      .def("indices", [](const Epoch& epoch) { return Ints(epoch.indices().begin(), epoch.indices().end()); })
      .def(
          "batch", [](const Epoch& epoch) { return epoch.batch(); }, ReleaseGil())
      .def("advance", &Epoch::advance);
  py::class_<DataLoader>(data, "_Loader")
      .def(py::init([](const DatasetPtr& dataset, int64_t batchSize, bool shuffle, bool dropLast,
                       std::optional<uint64_t> seed, bool progress, std::optional<int> workers,
                       int64_t bucketBatches) {
        return DataLoader(dataset, {batchSize, shuffle, dropLast, seed, progress, workers, bucketBatches});
      }))
      .def("__len__", &DataLoader::size)
      .def("_next_epoch", [](DataLoader& loader) { return loader.nextEpoch(); })
      .def_property_readonly("epoch", &DataLoader::epoch, "The number of the next loop, from 0.")
      .def("set_epoch", &DataLoader::setEpoch, "epoch"_a, "skipped_batches"_a = 0,
           "Makes the next loop that epoch, less its first batches.")
      .def("state_dict", &DataLoader::stateDict,
           "The seed, and the position after the batch that was last handed out.")
      .def("load_state_dict", &DataLoader::loadStateDict, "state_dict"_a,
           "The next loop goes on from that position.");
}

void bindFileFormats(py::module_& data) {
  data.def("read_idx", readIdx, "path"_a, ReleaseGil(),
           "An array in MNIST's format, compressed with gzip or not.")
      .def("read_npy", readNpy, "path"_a, "mapped"_a = false, ReleaseGil(),
           "The array in a .npy file. If `mapped`, it is read where it lies, and the file must not change "
           "meanwhile.")
      .def("read_npz", readNpz, "path"_a, ReleaseGil(), "The arrays in a .npz file, by name.")
      .def("write_npy", writeNpy, "array"_a, "path"_a, ReleaseGil(),
           "Writes a .npy file, whole or not at all.")
      .def("write_npz", writeNpz, "arrays"_a, "path"_a, "compressed"_a = false, ReleaseGil(),
           "Writes a .npz file, whole or not at all.")
      .def(
          "read_image",
          [](const Path& path, int channels, int64_t leastSide) {
            return readImage(path, {channels, leastSide});
          },
          "path"_a, "channels"_a = 3, "least_side"_a = 0, ReleaseGil(),
          "A JPEG or PNG file, upright, as uint8 [height, width, channels]. With `least_side`, a large JPEG "
          "is decoded at a "
          "fraction of its size that keeps so many pixels on both sides.");
}

}  // namespace

void bindData(Package& package) {
  bindTransforms(package.data);
  bindDatasets(package.data);
  bindLoader(package.data);
  bindFileFormats(package.data);
}

}  // namespace lz::python
