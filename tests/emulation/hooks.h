// What tests/python/devices.py calls.
#pragma once

#include <cstdint>

struct EmulationCounts {
  std::int64_t launches;
  std::int64_t waits;
  std::int64_t allocations;  ///< From the pool.
  std::uint64_t stream;      ///< Of the latest work.
  std::int64_t device;
};

#pragma GCC visibility push(default)
extern "C" {

const EmulationCounts* emulation_counts();

/// Runs what waits in the stream. False if the device has failed.
bool emulation_finish(void* stream);

void emulation_capture(void* stream, bool on);
bool emulation_replay();

/// A DLPack exchange table like `original`, which calls each array's memory a GPU's. `host`, if it
/// is not null, is an array that stays as it is.
const void* emulation_exchange_api(const void* original);
void emulation_place(int device, const void* host);
}
#pragma GCC visibility pop
