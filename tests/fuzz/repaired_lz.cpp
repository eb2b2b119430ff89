#include "tests/fuzz/repaired_lz.hpp"

#include "express/files/lz_verify.hpp"
#include "tests/express/resealed.hpp"

namespace lz::fuzz {

std::vector<std::byte> repairedLz(Bytes input) {
  std::vector<std::byte> file = test::resealed({input.begin(), input.end()});
  try {
    // A checksum may lie on top of other fields, so these are read from a copy that stays as verified.
    const std::vector<std::byte> verified = file;
    const LzHeader header = checkedHeader(verified);
    const Bytes data = Bytes(verified).subspan(header.dataStart());
    for (const stored::Tensor* tensor : *verifiedGraph(verified, header).tensors()) {
      const auto& sizes = *tensor->type()->shape();
      Type type{dtypeNamed(tensor->type()->dtype()->string_view()), Shape(sizes.size())};
      if (!sizes.empty()) std::memcpy(type.shape.data(), sizes.Data(), sizes.size() * sizeof(int64_t));
      const uint8_t* field =
          reinterpret_cast<const flatbuffers::Table*>(tensor)->GetAddressOf(stored::Tensor::VT_CHECKSUM);
      if (field == nullptr || tensor->offset() > data.size() || type.bytes() > data.size() - tensor->offset())
        break;
      const uint64_t checksum = lzChecksum(data.subspan(tensor->offset(), type.bytes()));
      std::memcpy(&file[reinterpret_cast<const std::byte*>(field) - verified.data()], &checksum,
                  sizeof checksum);
    }
  } catch (const Error&) {
    return test::resealed(std::move(file));
  }
  return test::resealed(std::move(file));
}

}  // namespace lz::fuzz
