// Tensors and their element types.
#include "lazulite/tensor.hpp"

#include <gmock/gmock.h>
#include <bit>
#include <cmath>

#include "lazulite/error.hpp"

namespace lz {
namespace {

using testing::ElementsAre;

TEST(Tensor, ACopyIsNotChangedByAWrite) {
  Tensor a = Tensor::from<float>({1, 2, 3}, {3});
  const Tensor b = a;
  a.mutableValues<float>()[0] = 9;
  EXPECT_THAT(a.toVector<float>(), ElementsAre(9, 2, 3));
  EXPECT_THAT(b.toVector<float>(), ElementsAre(1, 2, 3));
}

TEST(Tensor, BorrowedMemoryIsNeverWritten) {
  const std::vector<int32_t> source = {4, 5};
  Tensor tensor = Tensor::borrow({DType::Int32, {2}}, source.data(), nullptr);
  tensor.mutableValues<int32_t>()[1] = 0;
  EXPECT_THAT(source, ElementsAre(4, 5));
}

TEST(Tensor, RefusesWrongSizesAndTypes) {
  EXPECT_THROW(Tensor::from<float>({1, 2, 3}, {2, 2}), ShapeError);
  EXPECT_THROW(Tensor(DType::Float32, {1LL << 40, 0, 1LL << 40}), ShapeError);
  EXPECT_THROW(Tensor(DType::Float32, {-2}), ShapeError);
  EXPECT_THROW(Tensor(DType::Float32, {2}).values<double>(), TypeError);
}

TEST(ElementTypes, EveryHalfSurvivesARoundTrip) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const auto half = static_cast<float>(std::bit_cast<Float16>(static_cast<uint16_t>(bits)));
    const auto brain = static_cast<float>(std::bit_cast<BFloat16>(static_cast<uint16_t>(bits)));
    ASSERT_TRUE(std::isnan(half) || Float16(half).bits == bits) << bits;
    ASSERT_TRUE(std::isnan(brain) || BFloat16(brain).bits == bits) << bits;
  }
}

TEST(ElementTypes, HalvesRoundToEven) {
  EXPECT_EQ(static_cast<float>(Float16(2049.0F)), 2048);
  EXPECT_EQ(static_cast<float>(Float16(2051.0F)), 2052);
  EXPECT_EQ(static_cast<float>(Float16(65519.0F)), 65504);
  EXPECT_EQ(static_cast<float>(Float16(65520.0F)), INFINITY);
  EXPECT_EQ(static_cast<float>(BFloat16(257.0F)), 256);
  EXPECT_EQ(static_cast<float>(BFloat16(259.0F)), 260);
}

TEST(ElementTypes, PromotionFollowsPyTorch) {
  EXPECT_EQ(promote(DType::Int64, DType::Float16), DType::Float16);
  EXPECT_EQ(promote(DType::BFloat16, DType::Float16), DType::Float32);
  EXPECT_EQ(promote(DType::UInt8, DType::Int8), DType::Int16);
  EXPECT_EQ(promote(DType::Bool, DType::UInt8), DType::UInt8);
}

}  // namespace
}  // namespace lz
