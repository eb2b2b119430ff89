// MPI's world as a Communicator.
#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "lazulite/error.hpp"
#include "lazulite/mpi.hpp"

namespace lz {
namespace {

void check(int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  throw Error("MPI failed: " + std::string(text, length));
}

void finalize() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized == 0) MPI_Finalize();
}

/// Finalising waits for the other processes, which may be waiting for this one. So a process that fails
/// leaves without it, and mpirun ends the rest.
void finalizeAtSuccessfulExit() {
#ifdef __GLIBC__
  on_exit(
      [](int status, void* /*unused*/) {
        if (status == 0) finalize();
      },
      nullptr);
#else
  std::atexit(finalize);
#endif
}

/// MPI counts in `int`.
template <typename T, typename Send>
void inPieces(std::span<T> values, const Send& send) {
  constexpr size_t kMostElements = size_t{1} << 28;
  for (size_t first = 0; first < values.size(); first += kMostElements) {
    check(send(&values[first], static_cast<int>(std::min(kMostElements, values.size() - first))));
  }
}

class World final : public Communicator {
 public:
  World() {
    int initialized = 0;
    check(MPI_Initialized(&initialized));
    if (initialized == 0) {
      int provided = 0;
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
      finalizeAtSuccessfulExit();
    }
    // A communicator of our own keeps these messages apart from the program's.
    check(MPI_Comm_dup(MPI_COMM_WORLD, &communicator_));
    check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(communicator_, &rank_));
    check(MPI_Comm_size(communicator_, &size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void broadcast(std::span<std::byte> bytes) override {
    inPieces(bytes,
             [&](void* data, int count) { return MPI_Bcast(data, count, MPI_BYTE, 0, communicator_); });
  }
  void startSum(std::span<float> values) override { startSumOf(values, MPI_FLOAT); }
  void startSum(std::span<double> values) override { startSumOf(values, MPI_DOUBLE); }
  void wait() override {
    const int code = MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    requests_.clear();
    check(code);
  }

 private:
  template <typename T>
  void startSumOf(std::span<T> values, MPI_Datatype type) {
    inPieces(values, [&](void* data, int count) {
      return MPI_Iallreduce(MPI_IN_PLACE, data, count, type, MPI_SUM, communicator_,
                            &requests_.emplace_back(MPI_REQUEST_NULL));
    });
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::vector<MPI_Request> requests_;
};

}  // namespace

Communicator& mpiWorld() {
  static World world;
  return world;
}

}  // namespace lz
