// VARP and Expr, and the functions that make slots.
#include "lazulite/varp.hpp"

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/graph/context.hpp"
#include "express/graph/formula.hpp"
#include "express/graph/slot.hpp"

namespace lz {
namespace {

VARP makeSlot(Kind kind, Type type, Tensor contents, std::string name) {
  if (kind != Kind::Input && !contents) fail("the tensor is empty: it was never given a type");
  auto node = std::make_shared<Node>(Op::Slot, Role::Slot, std::move(type));
  becomeSlot(*node, kind, std::move(contents));
  node->output().name = std::move(name);
  return {std::move(node), 0};
}

VARP makeSlot(Kind kind, Tensor contents, std::string name) {
  Type type = contents.type();
  return makeSlot(kind, std::move(type), std::move(contents), std::move(name));
}

std::string describe(const VARP& variable) {
  return message(variable.name().empty() ? "the variable" : "\"" + variable.name() + "\"", " (",
                 declaredType(variable), ")");
}

void requireWritable(const VARP& variable) {
  const Kind kind = variable.kind();
  if (kind != Kind::Input && kind != Kind::Parameter && kind != Kind::Buffer) {
    fail("write: ", describe(variable), " is ", kind == Kind::Constant ? "a constant" : "an expression",
         "; only an input, a parameter or a buffer can be written, and fix() makes it one");
  }
}

}  // namespace

VARP::VARP(std::shared_ptr<Node> node, int index) : node_(std::move(node)), index_(index) {
  if (node_) node_->output(index_).holds.fetch_add(1, std::memory_order_relaxed);
}

VARP::VARP(const VARP& other) : VARP(other.node_, other.index_) {}

VARP& VARP::operator=(VARP other) noexcept {
  node_.swap(other.node_);
  std::swap(index_, other.index_);
  return *this;
}

VARP::~VARP() {
  if (node_ && --node_->output(index_).holds == 0) dropUnheld(*node_, index_);
}

Type VARP::type() const {
  const Type& declared = declaredType(*this);
  if (node_->role == Role::Value || isFixed(declared.shape) || context().recording || !canEvaluate(*this)) {
    return declared;
  }
  return declaredType(currentValue(*this));
}

Shape VARP::shape() const {
  Shape shape = type().shape;
  // Code would compute with the -1, and the recording would be wrong.
  if (context().recording && !isFixed(shape)) {
    fail<ShapeError>("a size of ", describe(*this),
                     " is not known while the graph is recorded; use shapeOf, or ask for ",
                     "a known axis with size(axis)");
  }
  return shape;
}

DType VARP::dtype() const { return declaredType(*this).dtype; }

int VARP::rank() const { return declaredType(*this).rank(); }

int64_t VARP::size(int64_t axis) const {
  const int index = normalizeAxis(axis, rank());
  const int64_t declared = declaredType(*this).shape[index];
  return declared != kFree ? declared : shape()[index];
}

int64_t VARP::count() const {
  const int64_t declared = declaredType(*this).count();
  return declared != kFree ? declared : elementCount(shape());
}

Kind VARP::kind() const {
  const Node& node = nodeOf(*this);
  if (node.role == Role::Slot) return node.slot->kind;
  return node.role == Role::Value ? Kind::Value : Kind::Formula;
}

void VARP::fix(Kind kind) {
  if (kind == Kind::Value || kind == Kind::Formula) {
    fail("fix: a variable can become an input, a constant, a parameter or a buffer");
  }
  if (kind == this->kind()) return;
  Tensor contents = kind == Kind::Input && !canEvaluate(*this) ? Tensor() : read();
  if (node_->role == Role::Value || node_->outputCount > 1) {
    *this = makeSlot(kind, declaredType(*this), std::move(contents), name());
    return;
  }
  const Lock lock(LockRank::Graph);
  becomeSlot(*node_, kind, std::move(contents));
  // The formulas over it are evaluated anew, so that gradients follow the new kind.
  noteWrite(*node_);
  node_->slot->changedKindAt = node_->slot->writtenAt;
  writeClock().lastInputWrite = node_->slot->writtenAt;
}

std::string VARP::name() const {
  const Lock lock(LockRank::Graph);
  return outputOf(*this).name;
}

const VARP& VARP::setName(std::string name) const {
  const Lock lock(LockRank::Graph);
  outputOf(*this).name = std::move(name);
  return *this;
}

bool VARP::requiresGrad() const { return outputOf(*this).tracked && !node_->spent; }

void VARP::setRequiresGrad(bool trainable) const {
  if (trainable == requiresGrad()) return;
  if (kind() != Kind::Parameter) {
    fail("setRequiresGrad: ", describe(*this), " is not a parameter; fix() makes it one, and stopGradient ",
         "cuts an expression from its gradient");
  }
  requireFloating(declaredType(*this), "a trainable parameter");
  const Lock lock(LockRank::Graph);
  node_->output().tracked = trainable;
  noteWrite(*node_);
}

Tensor VARP::read() const {
  Node& node = nodeOf(*this);
  if (node.role == Role::Slot) settle(node);
  if (node.role != Role::Formula) {
    const Lock lock(LockRank::Graph);
    const Tensor& known = node.role == Role::Slot ? contentsOf(node) : node.output(index_).value;
    if (known) return known;
  }
  return std::move(lz::read({*this})[0]);
}

void VARP::write(Tensor contents) const {
  requireWritable(*this);
  if (!contents) fail("write: the tensor is empty: it was never given a type");
  if (contents.dtype() != dtype())
    fail<TypeError>("write: ", describe(*this), " cannot take ", contents.type());
  if (!declaredType(*this).accepts(contents.type())) {
    fail<ShapeError>("write: ", describe(*this), " cannot take ", contents.type());
  }
  writeSlot(*node_, std::move(contents));
}

Tensor VARP::contentsToEdit() const {
  requireWritable(*this);
  if (canEvaluate(*this)) return read();
  if (!isFixed(shape()))
    fail<ShapeError>("write: ", describe(*this), " has a free size; write a tensor first");
  return Tensor::zeros(type());
}

Expr VARP::expr() const {
  nodeOf(*this);
  return Expr(node_);
}

std::string_view Expr::opName() const { return infoOf(node_->op).name; }

int Expr::inputCount() const { return static_cast<int>(node_->inputs.size()); }

VARP Expr::input(int index) const {
  if (index < 0 || index >= inputCount()) fail<IndexError>(opName(), " has no input ", index);
  return node_->inputs[index].variable();
}

VARPS Expr::inputs() const {
  VARPS all;
  all.reserve(node_->inputs.size());
  for (const Edge& edge : node_->inputs) all.push_back(edge.variable());
  return all;
}

int Expr::outputCount() const { return node_->outputCount; }

VARP Expr::output(int index) const {
  if (index < 0 || index >= outputCount()) fail<IndexError>(opName(), " has no output ", index);
  return {node_, index};
}

VARPS Expr::outputs() const { return outputsOf(node_); }

const Attributes& Expr::attributes() const { return node_->attributes; }

VARP input(Shape shape, DType dtype, std::string name) {
  validateShape(shape, true);
  return makeSlot(Kind::Input, {dtype, std::move(shape)}, {}, std::move(name));
}

VARP constant(Tensor contents) { return makeSlot(Kind::Constant, std::move(contents), {}); }

VARP parameter(Tensor contents, std::string name) {
  return makeSlot(Kind::Parameter, std::move(contents), std::move(name));
}

VARP buffer(Tensor contents, std::string name) {
  return makeSlot(Kind::Buffer, std::move(contents), std::move(name));
}

}  // namespace lz
