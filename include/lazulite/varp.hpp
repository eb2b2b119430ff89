// Lazy variables (VARP) and the operations that produce them (Expr).
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lazulite/tensor.hpp"

namespace lz {

class Attributes;
class Expr;
struct Node;

enum class Kind : uint8_t {
  /// A slot that the user writes. Expressions over it are formulas.
  Input,
  /// A slot that cannot be written.
  Constant,
  /// A slot that optimizers update.
  Parameter,
  /// A slot of a model that is not trained, such as a running mean.
  Buffer,
  /// An immutable expression over the contents that its slots had when it was built.
  Value,
  /// An expression with an input under it: recomputed when it is read after that input was written.
  Formula,
};

/// A handle to a variable. Copies refer to the same variable.
class VARP {
 public:
  VARP() = default;
  VARP(std::shared_ptr<Node> node, int index);
  VARP(const VARP& other);
  VARP(VARP&& other) noexcept = default;
  VARP& operator=(VARP other) noexcept;
  ~VARP();

  explicit operator bool() const { return node_ != nullptr; }
  bool isSame(const VARP& other) const { return node_ == other.node_ && index_ == other.index_; }

  // Known without computing. A dimension is `kFree` only over an input that has not been written.
  // While a module is traced, `shape`, `size` and `count` throw rather than give one that depends on data.
  Type type() const;
  Shape shape() const;
  DType dtype() const;
  int rank() const;
  int64_t size(int64_t axis) const;
  int64_t count() const;

  Kind kind() const;
  /// Turns the variable into an input, constant, parameter or buffer that holds its current contents.
  /// A value is immutable, so there only this handle moves to the new slot.
  void fix(Kind kind);
  std::string name() const;
  const VARP& setName(std::string name) const;
  /// Whether a gradient can reach a trainable parameter or an input from here.
  bool requiresGrad() const;
  /// Freezes or unfreezes a parameter.
  void setRequiresGrad(bool trainable) const;

  /// Computes the variable. Later writes never change the result.
  Tensor read() const;
  template <typename T>
  T item() const {
    return read().item<T>();
  }
  template <typename T>
  std::vector<T> toVector() const {
    return read().toVector<T>();
  }

  /// Replaces the contents of an input, parameter or buffer. The type must fit the slot's.
  void write(Tensor contents) const;
  /// Scoped writing: the slot takes what `edit` leaves in the span, and is unchanged if `edit` throws.
  template <typename T>
  void write(const std::function<void(std::span<T>)>& edit) const {
    Tensor contents = contentsToEdit();
    edit(contents.mutableValues<T>());
    write(std::move(contents));
  }

  Expr expr() const;
  int outputIndex() const { return index_; }
  const std::shared_ptr<Node>& node() const { return node_; }

 private:
  Tensor contentsToEdit() const;

  std::shared_ptr<Node> node_;
  int index_ = 0;
};

using VARPS = std::vector<VARP>;

/// One operation in a graph, with its inputs and its one or more outputs.
class Expr {
 public:
  explicit Expr(std::shared_ptr<Node> node) : node_(std::move(node)) {}

  std::string_view opName() const;
  /// 0 for a slot, and for a value that has let go of its graph.
  int inputCount() const;
  VARP input(int index) const;
  VARPS inputs() const;
  int outputCount() const;
  VARP output(int index = 0) const;
  VARPS outputs() const;
  const Attributes& attributes() const;
  const std::shared_ptr<Node>& node() const { return node_; }

 private:
  std::shared_ptr<Node> node_;
};

/// A slot to write later. Dimensions may be `kFree`.
VARP input(Shape shape, DType dtype = DType::Float32, std::string name = {});
VARP constant(Tensor contents);
VARP parameter(Tensor contents, std::string name = {});
VARP buffer(Tensor contents, std::string name = {});

template <typename T>
VARP constant(const std::vector<T>& values, Shape shape) {
  return constant(Tensor::from(values, std::move(shape)));
}
template <typename T>
VARP parameter(const std::vector<T>& values, Shape shape) {
  return parameter(Tensor::from(values, std::move(shape)));
}

/// Computes several variables in one plan, so that what they share runs once.
std::vector<Tensor> read(const VARPS& variables);

struct Replacement {
  VARP from;
  VARP to;
};

/// `outputs` as they would be had each `from` been `to`. The given graph is left as it is.
VARPS replace(const VARPS& outputs, const std::vector<Replacement>& replacements);

}  // namespace lz
