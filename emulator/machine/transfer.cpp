#include "emulator/machine/transfer.hpp"

#include "emulator/machine/grid.hpp"
#include "emulator/machine/mbarrier.hpp"

namespace ridgeline::emulator {

std::shared_ptr<Transfer> Transfer::load(Block& target, std::vector<Piece> pieces, bool async_proxy) {
  for (const Piece& piece : pieces) {
    target.shared().begin_async_write(piece.offset, piece.bytes);
    target.cluster().races.begin_copy({&target, piece.offset}, piece.bytes);
  }
  auto transfer = std::make_shared<Transfer>();
  transfer->block_ = &target;
  transfer->pieces_ = std::move(pieces);
  transfer->async_proxy_ = async_proxy;
  return transfer;
}

std::shared_ptr<Transfer> Transfer::store(Block& source, std::vector<Piece> pieces, Combine combine) {
  for (const Piece& piece : pieces) source.shared().begin_async_read(piece.offset, source.cluster().proxy_epoch);
  auto transfer = std::make_shared<Transfer>();
  transfer->block_ = &source;
  transfer->pieces_ = std::move(pieces);
  transfer->combine_ = std::move(combine);
  transfer->is_store_ = true;
  return transfer;
}

void Transfer::read() {
  if (has_read_ || !is_store_) return;
  has_read_ = true;
  if (block_->exited()) fault("%s has exited while a bulk copy still reads its shared memory", block_->name().c_str());
  for (const Piece& piece : pieces_) {
    const std::byte* const from = block_->shared().at(piece.offset);
    staged_.insert(staged_.end(), from, from + piece.present);
    block_->shared().end_async_read(piece.offset);
  }
}

void Transfer::finish() {
  if (finished_) return;
  finished_ = true;
  for (const std::shared_ptr<Transfer>& transfer : earlier) transfer->finish();
  earlier.clear();
  read();
  const std::byte* from = staged_.data();
  if (is_store_) {
    for (const Piece& piece : pieces_) {
      if (combine_ != nullptr) combine_(piece.other, from, piece.present);
      if (combine_ == nullptr && piece.other != nullptr) std::memcpy(piece.other, from, piece.present);
      from += piece.present;
    }
  } else if (block_ != nullptr) {
    land();
  }
  if (barrier.block == nullptr) return;
  join(barrier.block->cluster().races.mbarrier(barrier).arrived, issuer_clock);
  Mbarrier(barrier).update(barrier_arrivals, -static_cast<i64>(barrier_bytes));
}

void Transfer::land() {
  const u32 epoch = async_proxy_ ? 0 : block_->cluster().proxy_epoch;
  // Only the warp that waits for a cp.async knows that it has landed.
  Races& races = block_->cluster().races;
  const Warp* const waiter = async_proxy_ || is_signalled || barrier.block != nullptr ? nullptr : races.running;
  for (const Piece& piece : pieces_) {
    if (waiter != nullptr) races.access(*waiter, {block_, piece.offset}, piece.bytes, {.writes = true});
    std::byte* const to = block_->shared().end_async_write(piece.offset, piece.bytes, epoch);
    if (piece.present == kChunk) {
      std::memcpy(to, piece.other, kChunk);
      continue;
    }
    std::memcpy(to, filler.data(), piece.bytes);
    if (piece.present != 0) std::memcpy(to, piece.other, piece.present);
  }
}

}  // namespace ridgeline::emulator
