// A device with a live QP of each type. Any access outside its one region throws.
#pragma once

#include "tests/fuzz/input.hpp"
#include "tests/support/host.hpp"

namespace rocemu::fuzz {

class Rig {
 public:
  static constexpr std::uint32_t kMtu = 256;
  static constexpr std::uint32_t kQkey = 7;
  /// Just short of where PSNs wrap.
  static constexpr std::uint32_t kFirstPsn = 0xFF'FFFC;
  static constexpr test::Range kMr{4096, 4096};

  /// `peer` is the host that the QPs are connected to. With 0 they talk to each other. Buffers hold `stale`
  /// before each frame is built.
  Rig(std::size_t peer, std::byte stale);

  const test::Qp& some_qp(Input& input) const { return qps_.at(input.below(qps_.size())); }
  std::uint32_t some_key(Input& input) const { return input.likely({mr_key_, window_key_, window_key_ + 1}); }
  static std::uint64_t some_address(Input& input);
  static std::uint32_t some_length(Input& input);

  /// What a program or the clock might do next.
  void step(Input& input);
  void receive(Bytes frame) { host.receive({&frame, 1}, now_); }

  /// A checksum of every frame that the device has sent.
  std::uint32_t checksum() const { return checksum_; }

  test::Host host{0, kMr.end()};
  test::Cq cq = host.create_cq(64);
  test::ReceiveQueue srq = host.create_srq(8, &cq);

 private:
  void connect(std::size_t index);
  abi::Sge some_sge(Input& input) const;
  void post_send(Input& input);
  void post_receive(Input& input);
  void transmit();

  std::size_t peer_;
  std::byte stale_;
  std::uint32_t mr_key_ = host.register_mr(kMr).key;
  std::uint32_t window_key_ = host.context.serve(abi::AllocMw{host.pd, abi::MwType::kTwo}).key;
  std::vector<test::Qp> qps_;
  Time now_{};
  std::uint32_t checksum_ = 0;
};

/// Plays the input twice, with different stale bytes in the buffers. Both runs must send the same frames.
template <typename Play>
void play_on_rig(Bytes bytes, std::size_t peer, Play play) {
  const auto checksum_with = [&](std::byte stale) {
    Input input{bytes};
    Rig rig{peer, stale};
    play(rig, input);
    return rig.checksum();
  };
  insist(checksum_with(std::byte{0x00}) == checksum_with(std::byte{0xFF}), "a frame carries stale bytes");
}

}  // namespace rocemu::fuzz
