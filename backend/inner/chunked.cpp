// Each thread takes one chunk of the batch after another through the whole body.
#include <algorithm>

#include "backend/gemm/strided.hpp"
#include "backend/inner/inner_plans.hpp"
#include "backend/inner/kernels.hpp"
#include "backend/parallel_tasks.hpp"
#include "backend/team.hpp"
#include "backend/upcoming.hpp"
#include "core/passes/chunk_rules.hpp"

namespace lz {
namespace {

void addTo(std::byte* total, const std::byte* part, const Type& type) {
  const auto add = [&]<typename T>(T) {
    addRows<T>({reinterpret_cast<const T*>(part), 0, reinterpret_cast<T*>(total), 0, 1, type.count()});
  };
  type.dtype == DType::Float32 ? add(float{}) : add(double{});
}

class ChunkedKernel final : public Kernel {
 public:
  explicit ChunkedKernel(const KernelRequest& request)
      : units_(request.attributes.integer("units")),
        chunks_(request.attributes.integer("chunks")),
        threads_(static_cast<int>(request.attributes.integer("threads"))),
        parts_(threads_ > 1 && chunks_ >= int64_t{4} * threads_ ? threads_ * kPieces : threads_) {
    const Program& body = *request.attributes.program("body");
    const Ints& split = request.attributes.ints("split");
    const auto bytesPerUnit = [&](ValueId id) {
      return std::ranges::count(split, id) > 0 ? static_cast<int64_t>(body.typeOf(id).bytes()) / units_ : 0;
    };
    for (const ValueId input : body.inputs) inputStrides_.push_back(bytesPerUnit(input));
    for (const ValueId id : body.outputs) {
      Result& result = results_.emplace_back(body.typeOf(id), bytesPerUnit(id));
      if (result.stride != 0) continue;
      result.totals = scratch_.add<std::byte>(static_cast<int64_t>(result.type.bytes()), parts_ - 1);
      result.addends = scratch_.add<std::byte>(static_cast<int64_t>(result.type.bytes()),
                                               chunks_ > threads_ ? threads_ : 0);
    }
    for (int64_t size = units_ / chunks_; size <= ceilDivide(units_, chunks_); ++size)
      variants_.push_back({&inner_.add(chunkOf(request.attributes, size))});
    for (Variant& variant : variants_) {
      for (const Plan::Derived& weight : variant.plan->derived)
        variant.packed.push_back(comesPacked(request, weight) ? std::nullopt
                                                              : std::optional(placeFor(weight)));
    }
    inner_.reserve(scratch_, threads_);
    regions_ = scratch_.add<Upcoming::Region>(std::ssize(inputStrides_) + std::ssize(results_), threads_);
  }

  size_t scratchBytes() const override { return scratch_.bytes(); }
  std::vector<Packing> packings() const override { return packings_; }
  size_t footprintBytes() const override { return inner_.footprintBytes(); }

  void run(const Buffers& buffers) const override {
    parallelFor(threadsFor(packedBytes_, threads_), std::ssize(packed_), [&](int, Range share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const auto& [weight, place] = packed_[i];
        weight->packing->pack(buffers.inputs[weight->sources[0]], place.in(buffers));
      }
    });
    parallelPieces(threads_, chunks_, parts_ > threads_, [&](int thread, int part, Range share) {
      const Upcoming::Scope forgetsAfterwards;
      for (int64_t chunk = share.begin; chunk < share.end; ++chunk) {
        announce(buffers, thread, chunk + 1 < share.end ? unitsOf(chunk + 1) : Range());
        runChunk(buffers, thread, part, unitsOf(chunk), chunk == share.begin);
      }
    });
    for (size_t i = 0; i < results_.size(); ++i) {
      for (int part = 1; results_[i].stride == 0 && part < parts_; ++part)
        addTo(totalOf(buffers, i, 0), totalOf(buffers, i, part), results_[i].type);
    }
  }

 private:
  struct Result {
    Type type;
    /// The bytes of one unit, or 0 for a sum over the chunks.
    int64_t stride;
    ScratchArray<std::byte> totals = {};
    ScratchArray<std::byte> addends = {};
  };

  /// Chunks differ in size by at most one unit.
  struct Variant {
    const Plan* plan;
    /// Empty for a weight that comes packed.
    std::vector<std::optional<ScratchArray<std::byte>>> packed = {};
  };

  /// A stable weight is asked for in its packed layout, if every kernel wants that one.
  bool comesPacked(const KernelRequest& request, const Plan::Derived& weight) {
    const int input = weight.sources[0];
    const auto wantsAnother = [&](const Variant& variant) {
      return std::ranges::count(variant.plan->addressedBlocks, input) > 0 ||
             std::ranges::any_of(variant.plan->derived, [&](const Plan::Derived& other) {
               return other.sources[0] == input && other.recipe != weight.recipe;
             });
    };
    if (!request.stable[input] || std::ranges::any_of(variants_, wantsAnother)) return false;
    if (std::ranges::count(packings_, input, &Packing::input) == 0)
      packings_.emplace_back(*weight.packing).input = input;
    return true;
  }

  /// Other weights are packed in each run, once for all chunks.
  ScratchArray<std::byte> placeFor(const Plan::Derived& weight) {
    for (const auto& [known, place] : packed_) {
      if (known->sources == weight.sources && known->recipe == weight.recipe) return place;
    }
    const auto bytes = static_cast<int64_t>(weight.packing->bytes);
    packedBytes_ += bytes;
    return packed_.emplace_back(&weight, scratch_.add<std::byte>(bytes)).second;
  }

  std::byte* totalOf(const Buffers& buffers, size_t result, int part) const {
    return part == 0 ? buffers.output<std::byte>(static_cast<int>(result))
                     : results_[result].totals.in(buffers, part - 1);
  }

  Range unitsOf(int64_t chunk) const { return {units_ * chunk / chunks_, units_ * (chunk + 1) / chunks_}; }

  void announce(const Buffers& buffers, int thread, Range units) const {
    Upcoming::Region* const regions = regions_.in(buffers, thread);
    Upcoming::Region* next = regions;
    const auto add = [&](const void* tensor, int64_t stride) {
      if (stride * units.size() > 0)
        *next++ = {static_cast<const std::byte*>(tensor) + units.begin * stride,
                   static_cast<size_t>(units.size() * stride)};
    };
    for (size_t i = 0; i < inputStrides_.size(); ++i) add(buffers.inputs[i], inputStrides_[i]);
    for (size_t i = 0; i < results_.size(); ++i) add(buffers.outputs[i], results_[i].stride);
    Upcoming::ofThisThread().expect({regions, next});
  }

  void runChunk(const Buffers& buffers, int thread, int part, Range units, bool isFirst) const {
    const auto& [plan, packed] = variants_[units.size() - units_ / chunks_];
    void** blocks = inner_.blocks(buffers, thread);
    for (size_t i = 0; i < inputStrides_.size(); ++i)
      blocks[i] = static_cast<std::byte*>(buffers.inputs[i]) + units.begin * inputStrides_[i];
    for (size_t i = 0; i < results_.size(); ++i) {
      const Result& result = results_[i];
      blocks[plan->outputs[i].block] = result.stride != 0
                                           ? totalOf(buffers, i, 0) + units.begin * result.stride
                                       : isFirst ? totalOf(buffers, i, part)
                                                 : result.addends.in(buffers, thread);
    }
    for (size_t i = 0; i < packed.size(); ++i) {
      const Plan::Derived& weight = plan->derived[i];
      blocks[weight.block] = packed[i] ? packed[i]->in(buffers) : blocks[weight.sources[0]];
    }
    inner_.run(*plan, buffers, thread);
    for (size_t i = 0; !isFirst && i < results_.size(); ++i) {
      if (results_[i].stride == 0)
        addTo(totalOf(buffers, i, part), results_[i].addends.in(buffers, thread), results_[i].type);
    }
  }

  int64_t units_;
  int64_t chunks_;
  int threads_;
  /// Runs of chunks, none empty. Each has totals of its own, so any thread may take it.
  int parts_;
  /// The bytes of one unit, or 0 for an input that every chunk reads whole.
  Ints inputStrides_;
  std::vector<Result> results_;
  std::vector<Variant> variants_;
  std::vector<std::pair<const Plan::Derived*, ScratchArray<std::byte>>> packed_;
  int64_t packedBytes_ = 0;
  std::vector<Packing> packings_;
  ScratchLayout scratch_;
  InnerPlans inner_;
  ScratchArray<Upcoming::Region> regions_;
};

}  // namespace

KernelPtr makeChunkedKernel(const KernelRequest& request) { return makeKernelOf<ChunkedKernel>(request); }

}  // namespace lz
