// Distillation between two models. The loss itself is compared with PyTorch in the Python tests.
#include "lazulite/distillation.hpp"

#include <gtest/gtest.h>

#include "lazulite/nn/layers.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/optim/optimizers.hpp"
#include "lazulite/random_state.hpp"

namespace lz {
namespace {

TEST(Distillation, TheStudentMatchesATeacherThatStaysAsItWas) {
  manualSeed(0);
  Sequential teacher(Dropout(0.5), Linear(4, 3));
  Linear student(4, 3);
  const std::vector<float> before = teacher.variable("1.weight").toVector<float>();
  Adam optimizer(student.parameters(), {.lr = 0.05});
  optimizer.addGroup(teacher.parameters());

  const VARP x = constant(randomNormal({32, 4}).read());
  std::vector<float> losses;
  for (int step = 0; step < 150; ++step) {
    const VARP loss = distillationLoss(student, teacher, {x});
    optimizer.step(loss);
    losses.push_back(loss.item<float>());
  }
  EXPECT_LT(losses.back(), losses.front() / 1000);
  EXPECT_EQ(teacher.variable("1.weight").toVector<float>(), before);
}

}  // namespace
}  // namespace lz
