// Carries on the LoRA fine-tune that lora_text/tune.py began: lora_text MODEL_FOLDER PAIRS.tsv ADAPTER
#include <cstdio>
#include <fstream>
#include <lazulite/lazulite.hpp>
#include <lazulite/lora.hpp>
#include <lazulite/next_token_loss.hpp>
#include <lazulite/tokenizer.hpp>

namespace {

constexpr int kSteps = 5;

lz::VARP embed(lz::Module& model, const lz::EncodedBatch& batch) {
  const lz::VARP mask = lz::constant(batch.attentionMask);
  const lz::VARP states = model.forward({lz::constant(batch.ids), mask})[0];
  const lz::VARP total = lz::sum(states * lz::unsqueeze(mask, {-1}), {1});
  return total / lz::vectorNorm(total, 2, {1}, true);
}

void carryOn(const std::filesystem::path& folder, const std::filesystem::path& pairsFile,
             const std::filesystem::path& adapter) {
  const auto model = lz::Module::load(folder);
  const lz::Tokenizer tokenizer = lz::Tokenizer::load(folder);
  std::vector<std::string> questions, answers, dialogues;
  std::ifstream pairs(pairsFile);
  for (std::string question, answer; std::getline(pairs, question, '\t') && std::getline(pairs, answer);) {
    questions.push_back(question);
    answers.push_back(answer);
    dialogues.push_back(question.append("\n").append(answer));
  }
  if (questions.empty()) throw lz::FileError("no pairs could be read from " + pairsFile.string());

  const lz::AdapterInfo info = lz::loadAdapter(*model, adapter);
  lz::AdamW optimizer(model->parameters());
  optimizer.loadStateDict(lz::loadSafetensors(adapter / "optimizer.safetensors"));
  for (int step = 0; step < kSteps; ++step) {
    lz::VARP loss;
    if (model->outputNames()[0] == "logits") {
      const lz::EncodedBatch batch = tokenizer.encodeBatch(dialogues);
      const lz::VARP ids = lz::constant(batch.ids);
      const lz::VARP mask = lz::constant(batch.attentionMask);
      loss = lz::nextTokenLoss(model->forward({ids, mask})[0], ids, mask);
    } else {
      const lz::VARP asked = embed(*model, tokenizer.encodeBatch(questions));
      const lz::VARP answered = embed(*model, tokenizer.encodeBatch(answers));
      loss = lz::crossEntropy(20 * lz::linear(asked, answered), lz::arange(std::ssize(questions)));
    }
    optimizer.step(loss);
    std::printf("loss %.6f\n", loss.item<double>());
  }
  lz::saveAdapter(*model, adapter, info);
  lz::saveSafetensors(optimizer.stateDict(), adapter / "optimizer.safetensors");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw lz::Error("usage: lora_text MODEL_FOLDER PAIRS.tsv ADAPTER");
  carryOn(argv[1], argv[2], argv[3]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
