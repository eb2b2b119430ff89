// Lists the images of a data set with their classes, from folders or from a label file.
#include <set>

#include "lazulite/image_dataset.hpp"
#include "train/data/letter_case.hpp"
#include "train/data/sample_indices.hpp"
#include "train/data/tables/cells.hpp"

namespace lz {
namespace {

namespace fs = std::filesystem;

/// With what macOS, Synology and Jupyter leave beside people's files.
bool isHidden(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

std::vector<fs::path> sortedEntries(const fs::path& folder) {
  std::vector<fs::path> entries(fs::directory_iterator(folder), fs::directory_iterator{});
  std::ranges::sort(entries);
  return entries;
}

void addFolder(LabelledImages& images, const fs::path& root) {
  // A link may lead back to a folder above it.
  std::set<fs::path> seen{fs::canonical(root.parent_path())};
  for (std::vector<fs::path> folders{root}; !folders.empty();) {
    const fs::path folder = std::move(folders.back());
    folders.pop_back();
    if (!seen.insert(fs::canonical(folder)).second) continue;
    for (fs::path& entry : sortedEntries(folder)) {
      const bool isFolder = fs::is_directory(entry);
      (isHidden(entry)      ? images.skipped
       : isFolder           ? folders
       : isImageFile(entry) ? images.files
                            : images.skipped)
          .push_back(std::move(entry));
    }
  }
}

LabelledImages imagesInFolders(const fs::path& root, std::vector<std::string> classNames) {
  LabelledImages images;
  const bool namesGiven = !classNames.empty();
  for (const fs::path& entry : sortedEntries(root)) {
    if (isHidden(entry) || !fs::is_directory(entry)) {
      images.skipped.push_back(entry);
      continue;
    }
    addFolder(images, entry);
    if (images.files.size() == images.labels.size()) continue;
    const std::string name = entry.filename().string();
    if (!namesGiven) classNames.push_back(name);
    const auto found = std::ranges::find(classNames, name);
    if (found == classNames.end()) fail<FileError>("\"", name, "\" is not one of the classes");
    std::sort(images.files.begin() + std::ssize(images.labels), images.files.end());
    images.labels.resize(images.files.size(), found - classNames.begin());
  }
  if (images.files.empty()) {
    fail<FileError>("it needs a folder of JPEG or PNG files for each class, or else a label file; ",
                    images.skipped.size(), " other files were passed over");
  }
  images.classNames = std::move(classNames);
  return images;
}

bool namesAnImage(const std::string& cell) { return isImageFile(cell); }

size_t labelColumnBeside(const Table& table, size_t fileColumn) {
  if (const std::optional<size_t> named = table.likelyLabelColumn()) return *named;
  Ints others;
  for (size_t column = 0; column < table.width(); ++column) {
    if (column != fileColumn && !table.isUnnamedIndex(column)) others.push_back(static_cast<int64_t>(column));
  }
  if (others.size() != 1) {
    fail<FileError>("it has ", others.size(), " columns beside the images; ",
                    others.empty() ? "add one of labels" : "head that of the labels \"label\"");
  }
  return others[0];
}

LabelledImages imagesInLabelFile(const fs::path& path, const std::vector<std::string>& classNames) {
  Table table = readTable(path, {});
  const auto imageCell = [](const Table::Row& row) { return std::ranges::find_if(row.cells, namesAnImage); };
  const auto first =
      std::ranges::find_if(table.rows, [&](const auto& row) { return imageCell(row) != row.cells.end(); });
  if (first == table.rows.end())
    fail<FileError>("no column holds names of JPEG or PNG files, with their extensions");
  const size_t fileColumn = imageCell(*first) - first->cells.begin();
  if (first != table.rows.begin()) table.takeHeader();
  const size_t labelColumn = labelColumnBeside(table, fileColumn);

  LabelledImages images;
  std::map<fs::path, const Table::Row*> listed;
  for (const Table::Row& row : table.rows) {
    std::string name = row.cells[fileColumn];
    std::ranges::replace(name, '\\', '/');
    const fs::path file = (path.parent_path() / name).lexically_normal();
    if (!namesAnImage(name)) table.refuse(row, fileColumn, "is not the name of a JPEG or PNG file");
    if (!fs::exists(file))
      table.refuse(row, fileColumn, "does not exist; paths start at the label file's folder");
    const Table::Row& earlier = *listed.try_emplace(file, &row).first->second;
    if (earlier.cells[labelColumn] != row.cells[labelColumn]) {
      table.refuse(row, fileColumn, message("has another label on line ", earlier.line));
    }
    images.files.push_back(file);
  }
  images.classNames = classNames;
  images.labels = numberClasses(table, labelColumn, images.classNames);
  return images;
}

}  // namespace

LabelledImages LabelledImages::subset(const Ints& indices) const {
  requireSamples("LabelledImages", indices, std::ssize(files));
  LabelledImages part{.classNames = classNames};
  for (const int64_t index : indices) {
    part.files.push_back(files[index]);
    part.labels.push_back(labels.at(index));
  }
  return part;
}

LabelledImages findImages(const fs::path& source, const std::vector<std::string>& classNames) {
  try {
    return fs::is_directory(source) ? imagesInFolders(source, classNames)
                                    : imagesInLabelFile(source, classNames);
  } catch (const fs::filesystem_error& error) {
    fail<FileError>("cannot read \"", error.path1().string(), "\": ", error.code().message());
  } catch (const Error& error) {
    fail<FileError>("cannot read \"", source.string(), "\": ", error.what());
  }
}

}  // namespace lz
