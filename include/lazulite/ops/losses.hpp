// Losses, as in `torch.nn.functional`. A weight may be an empty VARP.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

enum class Reduction : uint8_t { None = 0, Mean = 1, Sum = 2 };

struct CrossEntropyOptions {
  /// One for each class; it gets no gradient. With labels, the mean divides by the sum of their weights.
  VARP weight;
  /// A label that adds nothing to the loss.
  int64_t ignoreIndex = -100;
  Reduction reduction = Reduction::Mean;
  double labelSmoothing = 0;
};

/// `logits` is [C], [N, C] or [N, C, ...]. `target` holds integer labels and lacks the class axis, or holds
/// probabilities and has the shape of `logits`. A label outside the classes is an `IndexError`.
VARP crossEntropy(const VARP& logits, const VARP& target, const CrossEntropyOptions& options = {});
/// The same for logarithms of probabilities.
VARP nllLoss(const VARP& logProbabilities, const VARP& target, const CrossEntropyOptions& options = {});

/// Logarithms are cut off at -100. A probability outside [0, 1] is an `IndexError` when the loss is computed.
VARP binaryCrossEntropy(const VARP& probabilities, const VARP& target, const VARP& weight = {},
                        Reduction reduction = Reduction::Mean);
VARP binaryCrossEntropyWithLogits(const VARP& logits, const VARP& target, const VARP& weight = {},
                                  Reduction reduction = Reduction::Mean, const VARP& positiveWeight = {});

// In these, `x` and `target` have one shape: a broadcast between them is nearly always a mistake.
VARP mseLoss(const VARP& x, const VARP& target, Reduction reduction = Reduction::Mean);
VARP l1Loss(const VARP& x, const VARP& target, Reduction reduction = Reduction::Mean);
VARP huberLoss(const VARP& x, const VARP& target, Reduction reduction = Reduction::Mean, double delta = 1);
VARP smoothL1Loss(const VARP& x, const VARP& target, Reduction reduction = Reduction::Mean, double beta = 1);

struct KlDivergenceOptions {
  Reduction reduction = Reduction::Mean;
  /// Takes the mean over the first axis alone and sums the others: PyTorch's "batchmean".
  bool perSample = false;
  /// Whether `target` holds logarithms too.
  bool logTarget = false;
};

VARP klDivergence(const VARP& logProbabilities, const VARP& target, const KlDivergenceOptions& options = {});

VARP cosineSimilarity(const VARP& a, const VARP& b, int64_t axis = 1, double epsilon = 1e-8);
/// `target` is 1 for rows that should be alike and -1 for rows that should not.
VARP cosineEmbeddingLoss(const VARP& a, const VARP& b, const VARP& target, double margin = 0,
                         Reduction reduction = Reduction::Mean);

struct CtcOptions {
  int64_t blank = 0;
  /// The mean first divides each loss by its target's length.
  Reduction reduction = Reduction::Mean;
  /// Whether a target that no alignment gives has the loss 0 instead of infinity.
  bool zeroInfinity = false;
};

/// Connectionist temporal classification. `logProbabilities` is [T, N, C]; `targets` is [N, S] and padded,
/// or a vector of all targets in a row. The lengths are integer vectors of size N.
/// Its gradient cannot be differentiated again.
VARP ctcLoss(const VARP& logProbabilities, const VARP& targets, const VARP& inputLengths,
             const VARP& targetLengths, const CtcOptions& options = {});

}  // namespace lz
