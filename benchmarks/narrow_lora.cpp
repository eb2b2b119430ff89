// The step time and the peak memory, loading included, of LoRA on a narrow Llama at batch 2 x 128:
//   narrow_lora MODEL_FOLDER float32|bfloat16|int8|int4 [BUDGET_MB]
#include <cstdio>
#include <lazulite/hugging_face.hpp>
#include <lazulite/lazulite.hpp>
#include <lazulite/lora.hpp>
#include <lazulite/next_token_loss.hpp>

#include "process_memory.hpp"
#include "timing.hpp"

namespace {

constexpr int kSteps = 4;

void measure(const char* folder, std::string_view format) {
  lz::HuggingFaceOptions options;
  if (format != "float32") options.narrow = {.format = lz::weightFormatNamed(format)};
  double start = seconds();
  const auto model = lz::loadHuggingFace(folder, options);
  lz::addLora(*model, {.targets = {"q_proj", "v_proj"}});
  model->setIsTraining(true);
  std::printf("loaded in %.2f s, peak %.0f MB\n", seconds() - start, peakMegabytes());

  lz::AdamW optimizer(model->parameters(), {.lr = 1e-3});
  const lz::VARP ids = lz::constant(lz::randomIntegers({2, 128}, 0, 200).read());
  for (int step = 0; step < kSteps; ++step) {
    start = seconds();
    const lz::VARP loss = lz::nextTokenLoss(model->forward(ids), ids);
    optimizer.step(loss);
    std::printf("step in %.2f s, loss %.4f, peak %.0f MB\n", seconds() - start, loss.item<double>(),
                peakMegabytes());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4)
    throw lz::Error("usage: narrow_lora MODEL_FOLDER float32|bfloat16|int8|int4 [BUDGET_MB]");
  if (argc == 4) lz::Executor::global()->setMemoryBudget(std::stoll(argv[3]));
  measure(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
