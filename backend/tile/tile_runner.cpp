#include "backend/tile/tile_runner.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/memory_pool.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

using Kind = TileStep::Kind;

/// A tensor's part of a tile.
struct Window {
  int64_t offset;
  int64_t rows;
  int64_t columns;
  int64_t rowStride;
  /// 0 or 1.
  int64_t columnStride;

  bool isDense() const { return columnStride == 1 && (rows == 1 || rowStride == columns); }
};

/// What a load's register holds, so that a broadcast operand is not fetched for every tile.
struct Filled {
  int64_t offset;
  int64_t columns;
  int64_t period;
};

template <typename T>
T* at(std::byte* scratch, size_t offset) {
  return reinterpret_cast<T*>(scratch + offset);
}

void fillIdentity(Op op, DType lane, void* totals, int64_t count) {
  visitLane(lane, [&]<typename T>(T) {
    const T identity = identityOf<T>(op);
    spreadRows(&identity, 1, count, sizeof(T), totals);
  });
}

void copyRows(const TileTransfer& transfer, const std::byte* from, size_t fromStride, std::byte* to,
              size_t toStride, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += fromStride, to += toStride) {
    if (transfer.dtype == transfer.lane) {
      std::memcpy(to, from, columns * transfer.laneBytes);
    } else {
      transfer.convert(from, to, columns);
    }
  }
}

TileOperand load(const TileTransfer& transfer, std::byte* tensor, const Window& window, int64_t capacity,
                 std::byte* buffer, Filled& filled) {
  const size_t size = transfer.bytes;
  const size_t laneSize = transfer.laneBytes;
  std::byte* source = tensor + window.offset * size;
  if (transfer.staysInPlace) return {source, INT64_MAX, window.rowStride};
  if (window.isDense() && transfer.dtype == transfer.lane) return {source};

  const bool repeats = window.rowStride == 0 || (window.rows == 1 && window.columnStride == 0);
  const int64_t columns = window.columnStride == 0 ? 0 : window.columns;
  if (repeats && filled.offset == window.offset && filled.columns == columns) return {buffer, filled.period};
  filled = {repeats ? window.offset : -1, columns, INT64_MAX};
  if (window.columnStride == 0) {
    if (repeats) filled.period = kPeriodUnit;
    const int64_t length = repeats ? kPeriodUnit : window.columns;
    const int64_t rows = repeats ? 1 : window.rows;
    std::array<uint64_t, kPeriodUnit> values;  // NOLINT(*-member-init): written before it is read
    for (int64_t row = 0; row < rows; row += kPeriodUnit) {
      const int64_t some = std::min(kPeriodUnit, rows - row);
      transfer.convert(source + row * size, values.data(), some);
      spreadRows(values.data(), some, length, laneSize, buffer + row * length * laneSize);
    }
  } else if (window.isDense() && !repeats) {
    transfer.convert(source, buffer, window.rows * columns);
  } else {
    if (repeats) filled.period = std::lcm(columns, kPeriodUnit);
    const int64_t rows = repeats ? std::min(filled.period, capacity) / columns : window.rows;
    copyRows(transfer, source, window.rowStride * size, buffer, columns * laneSize, rows, columns);
  }
  return {buffer, filled.period};
}

void moveToWide(float* partial, double* wide, int64_t count) {
  for (int64_t i = 0; i < count; ++i) wide[i] += std::exchange(partial[i], 0.0F);
}

}  // namespace

struct TileRunner::Tile {
  /// The position along each axis.
  std::array<int64_t, 64> index;
  size_t rank;
  int64_t rows;
  int64_t columns;

  Window windowOf(const Ints& strides, bool perRow = false) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < rank; ++axis) offset += index[axis] * strides[axis];
    const int64_t rowStride = rank > 1 ? strides[rank - 2] : 0;
    if (perRow) return {offset, 1, rows, rowStride * rows, rank > 1 ? rowStride : 1};
    return {offset, rows, columns, rowStride, strides[rank - 1]};
  }
};

TileRunner::TileRunner(TileProgram program, int threads, bool sharedTotals)
    : program_(std::move(program)),
      threads_(threads),
      sharedTotals_(sharedTotals),
      threadBytes_(program_.registerBytes) {
  const auto reserve = [&](size_t bytes) {
    return std::exchange(threadBytes_, threadBytes_ + roundUp(static_cast<int64_t>(bytes), kAlignment));
  };
  for (const auto* transfers : {&program_.loads, &program_.stores}) {
    for (const TileTransfer& transfer : *transfers) {
      if (transfer.isFull && transfer.dtype == transfer.lane && !transfer.staysInPlace)
        streams_.push_back(&transfer);
    }
  }
  slotsOffset_ = reserve(program_.registerOffsets.size() * sizeof(TileOperand));
  filledOffset_ = reserve(program_.loads.size() * sizeof(Filled));
  for (const TileReduction& reduction : program_.reductions) {
    const bool inOutput = sharedTotals_ && reduction.dtype == reduction.lane;
    totals_.push_back({reserve(inOutput ? 0 : reduction.count * byteSize(reduction.lane)),
                       reserve(reduction.cascades ? reduction.count * sizeof(double) : 0),
                       reserve(sizeof(int64_t))});
  }
}

size_t TileRunner::footprintBytes() const {
  return sizeof(*this) + program_.steps.size() * sizeof(TileStep) +
         (program_.loads.size() + program_.stores.size()) * 2 * sizeof(TileTransfer);
}

std::byte* TileRunner::partialOf(const Buffers& buffers, std::byte* scratch, int index) const {
  const TileReduction& reduction = program_.reductions[index];
  if (!sharedTotals_) return scratch + totals_[index].partial;
  return reduction.dtype == reduction.lane ? buffers.output<std::byte>(reduction.output)
                                           : buffers.scratch + totals_[index].partial;
}

void TileRunner::begin(const Buffers& buffers) const {
  for (int thread = 0; thread < threads_; ++thread) {
    std::byte* scratch = buffers.scratch + thread * threadBytes_;
    auto* slots = at<TileOperand>(scratch, slotsOffset_);
    for (const size_t offset : program_.registerOffsets) *slots++ = {scratch + offset};
    std::fill_n(at<Filled>(scratch, filledOffset_), program_.loads.size(), Filled{-1, 0, 0});
    for (int i = 0; i < std::ssize(totals_) && (thread == 0 || !sharedTotals_); ++i) {
      const TileReduction& reduction = program_.reductions[i];
      fillIdentity(reduction.op, reduction.lane, partialOf(buffers, scratch, i), reduction.count);
      if (reduction.cascades) std::fill_n(at<double>(scratch, totals_[i].wide), reduction.count, 0.0);
      *at<int64_t>(scratch, totals_[i].pending) = 0;
    }
  }
}

void TileRunner::runBlock(const Buffers& buffers, int thread, const Block& block) const {
  const Shape& space = program_.space;
  std::byte* scratch = buffers.scratch + thread * threadBytes_;
  Tile tile;  // NOLINT(*-member-init): only `rank` positions are used
  tile.rank = space.size();
  const size_t last = tile.rank - 1;
  int64_t above = block.firstRow;
  for (size_t axis = last; axis-- > 0; above /= space[axis]) tile.index[axis] = above % space[axis];

  int64_t mostRows = std::max<int64_t>(program_.capacity / block.columns, 1);
  if (mostRows > kChainRows && mostRows < block.rows) mostRows -= mostRows % kChainRows;
  for (int64_t rowsLeft = block.rows; rowsLeft > 0; rowsLeft -= tile.rows) {
    tile.rows = last == 0 ? 1 : std::min({mostRows, rowsLeft, space[last - 1] - tile.index[last - 1]});
    for (int64_t done = 0; done < block.columns; done += tile.columns) {
      tile.index[last] = block.firstColumn + done;
      tile.columns = std::min(program_.capacity, block.columns - done);
      runTile(buffers, scratch, tile);
    }
    int64_t carry = tile.rows;
    for (size_t axis = last; axis-- > 0; carry = 1) {
      tile.index[axis] += carry;
      if (tile.index[axis] < space[axis]) break;
      tile.index[axis] = 0;
    }
  }
}

void TileRunner::runTile(const Buffers& buffers, std::byte* scratch, const Tile& tile) const {
  auto* slots = at<TileOperand>(scratch, slotsOffset_);
  auto* filled = at<Filled>(scratch, filledOffset_);
  for (const TileTransfer& transfer : program_.loads) {
    slots[transfer.slot] = load(transfer, static_cast<std::byte*>(buffers.inputs[transfer.operand]),
                                tile.windowOf(transfer.strides, transfer.perRow), program_.capacity,
                                scratch + program_.registerOffsets[transfer.slot], *filled++);
  }
  bool storesLater = false;
  for (const TileTransfer& store : program_.stores) {
    const Window window = tile.windowOf(store.strides, store.perRow);
    const bool direct = store.staysInPlace || (window.isDense() && store.dtype == store.lane);
    slots[store.slot].rowStride = store.staysInPlace ? window.rowStride : 0;
    slots[store.slot].data = direct ? buffers.output<std::byte>(store.operand) + window.offset * store.bytes
                                    : scratch + program_.registerOffsets[store.slot];
    storesLater |= !direct;
  }

  // Each step fetches the next tile of one tensor: the inputs, then the outputs.
  size_t stream = program_.steps.size() > 1 && tile.columns * tile.rows > kPeriodUnit ? 0 : streams_.size();
  for (const TileStep& step : program_.steps) {
    const int64_t count = step.perRow ? tile.rows : tile.rows * tile.columns;
    const auto& [a, b, c, d] = step.operands;
    if (step.kind == Kind::Map) {
      const std::byte* upcoming = static_cast<std::byte*>(slots[step.result].data);
      if (stream < streams_.size() && !step.perRow) {
        const TileTransfer& next = *streams_[stream++];
        upcoming = static_cast<std::byte*>(slots[next.slot].data) + count * next.bytes;
      }
      void* result = slots[step.result].data;
      step.map({result,
                {slots[a], slots[b], slots[c], slots[d]},
                count,
                step.low,
                step.high,
                upcoming,
                result == scratch + program_.registerOffsets[step.result]});
    } else if (step.kind == Kind::Chain) {
      runChain(buffers, scratch, tile, step);
    } else if (step.kind == Kind::Accumulate) {
      accumulate(buffers, scratch, tile, step.result, static_cast<const std::byte*>(slots[a].data));
    } else if (step.kind == Kind::Convert) {
      step.convert(slots[a].data, slots[step.result].data, count);
    } else if (step.kind == Kind::Spread) {
      // One row's value is a scalar.
      slots[step.result].period = tile.rows == 1 ? kPeriodUnit : INT64_MAX;
      spreadRows(slots[a].data, tile.rows, tile.rows == 1 ? kPeriodUnit : tile.columns, byteSize(step.lane),
                 slots[step.result].data);
    } else {
      fillIdentity(step.op, step.lane, slots[step.result].data, tile.rows);
      step.fold.rows(slots[a].data, tile.rows, tile.columns, slots[step.result].data);
    }
  }

  for (size_t i = 0; storesLater && i < program_.stores.size(); ++i) {
    const TileTransfer& store = program_.stores[i];
    const std::byte* buffer = scratch + program_.registerOffsets[store.slot];
    if (slots[store.slot].data != buffer) continue;
    const Window window = tile.windowOf(store.strides, store.perRow);
    const int64_t rows = window.isDense() ? 1 : window.rows;
    const size_t size = store.bytes;
    copyRows(store, buffer, window.columns * store.laneBytes,
             buffers.output<std::byte>(store.operand) + window.offset * size, window.rowStride * size, rows,
             window.rows * window.columns / rows);
  }
}

void TileRunner::runChain(const Buffers& buffers, std::byte* scratch, const Tile& tile,
                          const TileStep& step) const {
  const TileChain& chain = program_.chains[step.result];
  const auto* slots = at<TileOperand>(scratch, slotsOffset_);
  const auto rowsOf = [&](int slot) {
    return ChainArguments::Rows{static_cast<float*>(slots[slot].data),
                                slots[slot].rowStride != 0 ? slots[slot].rowStride : tile.columns};
  };
  ChainArguments arguments{tile.rows, tile.columns, static_cast<float>(step.low),
                           static_cast<float>(step.high)};
  for (size_t i = 0; i < chain.streams; ++i) arguments.streams[i] = rowsOf(chain.operands[i]);
  for (size_t i = 0; i < chain.isScalar.size(); ++i)
    arguments.perColumn[i] = {rowsOf(chain.operands[chain.streams + i]).data, chain.isScalar[i] ? 0 : -1};
  std::ranges::transform(chain.results, arguments.results.begin(), rowsOf);
  std::ranges::transform(chain.reductions, arguments.totals.begin(), [&](int index) {
    const TileReduction& reduction = program_.reductions[index];
    return partialOf(buffers, scratch, index) +
           tile.windowOf(reduction.strides).offset * byteSize(reduction.lane);
  });
  chain.chain->loop(arguments);
  for (const int index : chain.reductions) cascade(buffers, scratch, tile, index);
}

void TileRunner::accumulate(const Buffers& buffers, std::byte* scratch, const Tile& tile, int index,
                            const std::byte* values) const {
  const TileReduction& reduction = program_.reductions[index];
  const Window window = tile.windowOf(reduction.strides);
  const size_t size = byteSize(reduction.lane);
  std::byte* totals = partialOf(buffers, scratch, index) + window.offset * size;
  if (window.columnStride == 0) {
    const int64_t rows = window.rowStride == 0 ? 1 : tile.rows;
    reduction.fold.rows(values, rows, tile.rows * tile.columns / rows, totals);
  } else if (window.rowStride == 0) {
    reduction.fold.columns(values, tile.rows, tile.columns, totals);
  } else {
    for (int64_t row = 0; row < tile.rows; ++row) {
      reduction.fold.columns(values + row * tile.columns * size, 1, tile.columns,
                             totals + row * window.rowStride * size);
    }
  }
  cascade(buffers, scratch, tile, index);
}

void TileRunner::cascade(const Buffers& buffers, std::byte* scratch, const Tile& tile, int index) const {
  constexpr int64_t kAddendsBeforeWidening = 256;
  const TileReduction& reduction = program_.reductions[index];
  if (!reduction.cascades) return;
  int64_t& pending = *at<int64_t>(scratch, totals_[index].pending);
  pending += tile.rows * tile.columns;
  if (pending < kAddendsBeforeWidening * reduction.count) return;
  moveToWide(at<float>(partialOf(buffers, scratch, index), 0), at<double>(scratch, totals_[index].wide),
             reduction.count);
  pending = 0;
}

void TileRunner::end(const Buffers& buffers) const {
  for (int i = 0; i < std::ssize(totals_); ++i) {
    const TileReduction& reduction = program_.reductions[i];
    std::byte* total = partialOf(buffers, buffers.scratch, i);
    auto* wide = at<double>(buffers.scratch, totals_[i].wide);
    for (int thread = 0; thread < (sharedTotals_ ? 1 : threads_); ++thread) {
      std::byte* scratch = buffers.scratch + thread * threadBytes_;
      std::byte* partial = partialOf(buffers, scratch, i);
      if (reduction.cascades) moveToWide(at<float>(partial, 0), wide, reduction.count);
      if (thread == 0) continue;
      if (reduction.cascades) {
        std::transform(wide, wide + reduction.count, at<double>(scratch, totals_[i].wide), wide,
                       std::plus<>());
      } else {
        reduction.fold.columns(partial, 1, reduction.count, total);
      }
    }
    auto* output = buffers.output<std::byte>(reduction.output);
    if (reduction.cascades) {
      converter(DType::Float64, reduction.dtype)(wide, output, reduction.count);
    } else if (total != output) {
      converter(reduction.lane, reduction.dtype)(total, output, reduction.count);
    }
  }
}

}  // namespace lz
