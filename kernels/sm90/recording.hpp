// What the markers of timeline.cuh leave on the device. Times are the low 32 bits of the card's clock, in nanoseconds.
#pragma once

namespace ridgeline {

struct Recording {
  /// Of a larger grid, half are the first blocks and half the last.
  static constexpr unsigned kBlocks = 1024;
  static constexpr unsigned kWarps = 32;
  static constexpr unsigned kSpans = 4096;
  /// The size of the array that a name is the address of.
  static constexpr unsigned kNameBytes = 32;

  struct Life {
    unsigned long long role;  ///< a name, or 0
    unsigned begin;
    unsigned end;
    unsigned block;
    unsigned sm_plus_one;  ///< 0 if the warp has not run
  };
  struct alignas(16) Span {
    unsigned long long name;
    unsigned begin;
    unsigned end;
  };

  Life lives[kBlocks][kWarps];
  // These are of the first block. A count may pass the room.
  Span spans[kWarps][kSpans];
  unsigned counts[kWarps];
};

}  // namespace ridgeline
