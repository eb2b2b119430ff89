// The exceptions that the library throws.
#pragma once

#include <stdexcept>

namespace lz {

/// The base of every error that the library raises.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Shapes or axes that do not fit an op or a model.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// A dtype that an op or a model does not take.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// A label or an index outside its range.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A file that is missing, damaged or cannot be written.
class FileError : public Error {
 public:
  using Error::Error;
};

/// A training step whose loss is NaN or infinite. The model and the optimizer are as they were.
class NonFiniteLoss : public Error {
 public:
  using Error::Error;
};

/// A computation that the interrupt check stopped. No variable has changed.
class Interrupted : public Error {
 public:
  using Error::Error;
};

}  // namespace lz
