// Groups on MPI. Link with eaves::mpi, which is built where CMake finds MPI.
#pragma once

#include <mpi.h>

#include "eaves/group.h"

#pragma GCC visibility push(default)
namespace eaves {

struct MpiOptions {
  /// The longest wait for another rank, in seconds.
  double timeout = 600;
  /// Whether this MPI takes GPU memory. Otherwise a tensor on a GPU is an error.
  bool is_cuda_aware = false;
};

/// A group on a copy of `communicator`, all of whose ranks must call this. For messages to move
/// while products run, start MPI with MPI_THREAD_SERIALIZED or higher.
Group mpi_group(MPI_Comm communicator = MPI_COMM_WORLD, const MpiOptions& options = {});

}  // namespace eaves
#pragma GCC visibility pop
