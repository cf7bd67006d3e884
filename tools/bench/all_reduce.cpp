// Prints the microseconds that an MPI all-reduce of one number takes, as the mean of about two seconds'
// worth.
#include <mpi.h>

#include <iostream>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // The number is the longest time that any rank has taken so far, so that all stop together.
  const auto reduce = [](double seconds) {
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
  };
  // The first calls make the connections.
  for (int warm_up = 0; warm_up < 10; ++warm_up) reduce(0);
  const double start = MPI_Wtime();
  int count = 1;
  while (reduce(MPI_Wtime() - start) < 2) ++count;
  if (rank == 0) std::cout << 1e6 * (MPI_Wtime() - start) / count << '\n';
  return MPI_Finalize();
}
