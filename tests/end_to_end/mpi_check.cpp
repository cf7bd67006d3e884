// Moves data between MPI ranks in each of the main ways, and checks every element.
// The test compiles it with mpicxx. Rank 0 prints one line for each kind that all ranks have verified.
#define OMPI_SKIP_MPICXX 1
#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <iostream>
#include <vector>

namespace {

using Block = std::vector<std::int64_t>;

/// One element travels inside a work request; 256 KiB is past UCX's threshold for a rendezvous.
constexpr int kSmall = 1;
constexpr int kLarge = 32 * 1024;

struct World {
  int rank = 0;
  int size = 0;

  int next() const { return (rank + 1) % size; }
  int previous() const { return (rank + size - 1) % size; }
};

Block zeros(int count) { return Block(static_cast<std::size_t>(count)); }

/// Differs for each sender, receiver and position.
Block block_for(int from, int to, int count) {
  Block block;
  for (std::int64_t index = 0; index < count; ++index) block.push_back((index << 16) + (from << 8) + to + 1);
  return block;
}

bool all_reduce_is_right(const World& world, int count) {
  Block expected = zeros(count);
  for (int rank = 0; rank < world.size; ++rank) {
    const Block share = block_for(rank, 0, count);
    for (std::size_t index = 0; index < share.size(); ++index) expected[index] += share[index];
  }
  Block sum = zeros(count);
  MPI_Allreduce(block_for(world.rank, 0, count).data(), sum.data(), count, MPI_INT64_T, MPI_SUM,
                MPI_COMM_WORLD);
  return sum == expected;
}

bool all_to_all_is_right(const World& world, int count) {
  Block sent;
  Block expected;
  for (int peer = 0; peer < world.size; ++peer) {
    for (const std::int64_t value : block_for(world.rank, peer, count)) sent.push_back(value);
    for (const std::int64_t value : block_for(peer, world.rank, count)) expected.push_back(value);
  }
  Block received(sent.size());
  MPI_Alltoall(sent.data(), count, MPI_INT64_T, received.data(), count, MPI_INT64_T, MPI_COMM_WORLD);
  return received == expected;
}

/// Opens `memory` to the other ranks while `access` runs on each.
template <typename Access>
void expose(Block& memory, Access access) {
  MPI_Win window = MPI_WIN_NULL;
  constexpr int kUnit = sizeof(std::int64_t);
  MPI_Win_create(memory.data(), static_cast<MPI_Aint>(memory.size()) * kUnit, kUnit, MPI_INFO_NULL,
                 MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  access(window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);
}

bool put_is_right(const World& world, int count) {
  const Block sent = block_for(world.rank, world.next(), count);
  Block memory = zeros(count);
  expose(memory, [&](MPI_Win window) {
    MPI_Put(sent.data(), count, MPI_INT64_T, world.next(), 0, count, MPI_INT64_T, window);
  });
  return memory == block_for(world.previous(), world.rank, count);
}

bool get_is_right(const World& world, int count) {
  Block memory = block_for(world.rank, world.previous(), count);
  Block fetched = zeros(count);
  expose(memory, [&](MPI_Win window) {
    MPI_Get(fetched.data(), count, MPI_INT64_T, world.next(), 0, count, MPI_INT64_T, window);
  });
  return fetched == block_for(world.next(), world.rank, count);
}

/// Every rank draws a ticket from rank 0. No two may get the same.
bool fetch_and_add_is_right(const World& world) {
  const std::int64_t one = 1;
  std::int64_t ticket = -1;
  Block counter(1);
  expose(counter,
         [&](MPI_Win window) { MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window); });

  std::int64_t drawn = ticket >= 0 && ticket < world.size ? std::int64_t{1} << ticket : 0;
  MPI_Allreduce(MPI_IN_PLACE, &drawn, 1, MPI_INT64_T, MPI_BOR, MPI_COMM_WORLD);
  return drawn == (std::int64_t{1} << world.size) - 1 && counter[0] == (world.rank == 0 ? world.size : 0);
}

void report(const World& world, const char* kind, bool is_right) {
  if (!is_right) {
    std::cout << kind << ": wrong data on rank " << world.rank << '\n' << std::flush;
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (world.rank == 0) std::printf("%s: verified on %d ranks\n", kind, world.size);
}

}  // namespace

/// With any argument, it goes on until it is ended.
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);

  const auto at_both_sizes = [&](auto is_right) {
    return is_right(world, kSmall) && is_right(world, kLarge);
  };
  report(world, "all-reduce", at_both_sizes(all_reduce_is_right));
  report(world, "all-to-all", at_both_sizes(all_to_all_is_right));
  report(world, "put", at_both_sizes(put_is_right));
  report(world, "get", at_both_sizes(get_is_right));
  report(world, "fetch-and-add", fetch_and_add_is_right(world));
  while (argc > 1) {
    std::cout.flush();
    report(world, "once more", all_to_all_is_right(world, kLarge));
  }
  MPI_Finalize();
}
