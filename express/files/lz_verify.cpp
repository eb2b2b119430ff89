#include "express/files/lz_verify.hpp"

#include <cstring>

namespace lz {
namespace {

using flatbuffers::Table;
using flatbuffers::Verifier;
using flatbuffers::voffset_t;
using Tables = flatbuffers::Vector<flatbuffers::Offset<Table>>;

void requireWellFormed(bool isWellFormed) {
  if (!isWellFormed) failAsDamaged("its graph is malformed");
}

Verifier verifierOf(std::span<const std::byte> graph) {
  // A table takes at least 4 bytes, so only one that is referred to many times can pass this count.
  return Verifier(reinterpret_cast<const uint8_t*>(graph.data()), graph.size(),
                  {.max_tables = static_cast<flatbuffers::uoffset_t>(graph.size() / 4)});
}

/// Calls `visit` with the list of tables or strings in a field, if there is one. Its entries are not
/// verified.
template <typename Visit>
void withList(Verifier& verifier, const Table& table, voffset_t field, const Visit& visit) {
  requireWellFormed(table.VerifyTableStart(verifier) && table.VerifyOffset(verifier, field) &&
                    verifier.VerifyVector(table.GetPointer<const Tables*>(field)) && verifier.EndTable());
  if (const auto* list = table.GetPointer<const Tables*>(field)) visit(*list);
}

/// The verifier bounds the tables that it visits but not the strings, so lists of names that many tables
/// share would take it quadratic time.
void requireBoundedLists(std::span<const std::byte> graph) {
  Verifier verifier = verifierOf(graph);
  requireWellFormed(verifier.VerifyOffset(0) != 0);
  const Table& model = *flatbuffers::GetRoot<Table>(graph.data());
  const auto forEach = [&](const Table& table, voffset_t field, const auto& visit) {
    withList(verifier, table, field, [&](const Tables& list) {
      for (const Table* each : list) visit(*each);
    });
  };
  uint64_t ops = 0;
  forEach(model, stored::Model::VT_PROGRAMS, [&](const Table& program) {
    withList(verifier, program, stored::Program::VT_INSTRUCTIONS,
             [&](const Tables& list) { requireStorableOpCount(ops += list.size()); });
  });
  uint64_t names = 0;
  const auto countNames = [&](const Tables& list) {
    if ((names += list.size()) > graph.size() / 4) failAsRepetitive();
  };
  forEach(model, stored::Model::VT_SLOTS, [&](const Table& slot) {
    withList(verifier, slot, stored::Slot::VT_ALIASES, countNames);
    withList(verifier, slot, stored::Slot::VT_NODE_NAMES, countNames);
  });
  forEach(model, stored::Model::VT_PROGRAMS, [&](const Table& program) {
    forEach(program, stored::Program::VT_INSTRUCTIONS, [&](const Table& instruction) {
      withList(verifier, instruction, stored::Instruction::VT_OUTPUT_NAMES, countNames);
    });
  });
}

}  // namespace

LzHeader checkedHeader(std::span<const std::byte> file) {
  LzHeader header;
  if (file.size() < sizeof header) fail<FileError>("the file is truncated: it ends within its header");
  std::memcpy(&header, file.data(), sizeof header);
  if (header.checksum != header.expectedChecksum()) failAsDamaged("its header does not match its checksum");
  if (header.version == 0 || header.version > kLzVersion)
    failAsTooNew("it has format version ", header.version);
  requireStorableGraphBytes(header.graphBytes);
  if (file.size() < header.fileBytes) {
    fail<FileError>("the file is truncated: it has ", file.size(), " of its ", header.fileBytes, " bytes");
  }
  if (file.size() > header.fileBytes) failAsDamaged(file.size() - header.fileBytes, " bytes follow its end");
  if (header.dataStart() > file.size()) {
    failAsDamaged("its graph of ", header.graphBytes, " bytes is larger than the file");
  }
  return header;
}

const stored::Model& verifiedGraph(std::span<const std::byte> file, const LzHeader& header) {
  const std::span graph = file.subspan(sizeof header, header.graphBytes);
  if (lzChecksum(graph) != header.graphChecksum) failAsDamaged("its graph does not match its checksum");
  requireBoundedLists(graph);
  Verifier verifier = verifierOf(graph);
  requireWellFormed(stored::VerifyModelBuffer(verifier));
  return *stored::GetModel(graph.data());
}

}  // namespace lz
