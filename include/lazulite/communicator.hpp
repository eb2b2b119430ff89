// What data-parallel training needs of the processes that take part.
#pragma once

#include <cstddef>
#include <span>

namespace lz {

/// `mpiWorld` gives one. Every process must make the same calls in the same order, from one thread at a time.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Every process gets the bytes of rank 0.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  /// Begins to replace each element by its sum over the processes. The memory is in use until `wait` returns.
  virtual void startSum(std::span<float> values) = 0;
  virtual void startSum(std::span<double> values) = 0;
  virtual void wait() = 0;
};

}  // namespace lz
