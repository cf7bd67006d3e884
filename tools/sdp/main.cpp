// rocemu-sdp: standard input and output over the Sockets Direct Protocol, as netcat carries them over TCP.
#include <csignal>

#include "tools/common/program.hpp"
#include "tools/sdp/handshake.hpp"
#include "tools/sdp/relay.hpp"

namespace rocemu::clients::sdp {
namespace {

constexpr std::array kOperands{"address", "port"};
constexpr auto kOptions = std::to_array<OptionSpec>({
    {"listen,l", nullptr, "wait on ADDRESS and PORT for one connection"},
    {"bind", "ADDRESS", "connect from this address"},
    {"buffer-size", "BYTES", "the first size of our receive buffers, from 64 to 64K (default: 32K)"},
    {"max-buffer-size", "BYTES", "the size to which the peer may have them grow (default: 64K)"},
    {"no-zero-copy", nullptr, "copy all bytes, in both directions"},
    {"zero-copy-from", "BYTES", "let the peer read when this many bytes are waiting (default: 64K)"},
    {"cancel-after", "MS", "copy instead if the peer reads nothing for this long (default: 1000)"},
    {"keepalive", "SECONDS", "probe a peer that has been silent for this long (default: 7200)"},
    {"ack-timeout", "N", "RC retries after 4.096 us * 2^N (default: rdma_cm's choice)"},
    {"timeout", "SECONDS", "how long to wait for an answer that the peer owes (default: 30)"},
    {"report", nullptr, "end with a report on standard error, as --json also does"},
});

HandshakeSettings settings_from(const Options& options) {
  const auto number = [&](const char* name, NumberRange range, const char* fallback) {
    return static_cast<std::uint32_t>(options.number(name, range, fallback));
  };
  if (options.has("no-zero-copy") && options.has("zero-copy-from"))
    throw UsageError{"--no-zero-copy cannot go with --zero-copy-from"};
  const std::uint32_t max_size = number("max-buffer-size", {kSmallestBuffer, kLargestBuffer}, "64K");
  const std::string usual_size = std::to_string(std::min(StreamSettings{}.buffer_size, max_size));
  HandshakeSettings settings{
      .stream = {.buffer_size = number("buffer-size", {kSmallestBuffer, max_size}, usual_size.c_str()),
                 .max_buffer_size = max_size,
                 .uses_zero_copy = !options.has("no-zero-copy"),
                 .zero_copy_threshold = number("zero-copy-from", {2, 2 << 20}, "64K"),
                 .cancel_after =
                     std::chrono::milliseconds{number("cancel-after", {1, 1'000'000'000}, "1000")},
                 .answer_timeout = timeout_from(options),
                 .keepalive = std::chrono::seconds{number("keepalive", {1, 1'000'000}, "7200")}},
      .timeout = timeout_from(options)};
  if (options.has("ack-timeout")) settings.ack_timeout = number("ack-timeout", {1, 31}, "");
  return settings;
}

Statistics report_of(const SdpStream& stream, std::chrono::duration<double> elapsed) {
  const SourceCounts& sent = stream.sent();
  const SinkCounts& received = stream.received();
  return {{"sent/copied", sent.copied},
          {"sent/zero_copy", sent.read_by_peer},
          {"received/copied", received.copied},
          {"received/zero_copy", received.read},
          {"adverts/sent", sent.adverts},
          {"adverts/cancelled", sent.cancels},
          {"adverts/declined", sent.declined},
          {"buffer_size", std::uint64_t{stream.buffer_size()}},
          {"peer_buffer_size", std::uint64_t{stream.peer_buffer_size()}},
          {"keepalives", stream.keepalives()},
          {"seconds", elapsed.count()}};
}

void run(const Options& options) {
  if (!options.has("port")) throw UsageError{"give an address and a port; see `rocemu-sdp --help`"};
  if (options.has("listen") && options.has("bind")) throw UsageError{"--bind cannot go with --listen"};
  const auto port =
      static_cast<std::uint16_t>(parse_number(options.text("port"), "the port", {1, UINT16_MAX}));
  const Address address{options.text("address"), port};
  std::optional<Address> local;
  if (options.has("bind")) local.emplace(options.text("bind"), 0);
  const HandshakeSettings settings = settings_from(options);
  check_standard_streams();
  // A reader that has gone must abort the stream, and not end the program before it can.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));

  SdpHandshake handshake{settings};
  const auto endpoint = options.has("listen") ? handshake.accept(address) : handshake.connect(local, address);
  const Clock::time_point start = Clock::now();
  Relay{*endpoint, handshake.channel(), settings.timeout}.run();
  if (options.has("report") || options.has("json"))
    print_report(report_of(endpoint->stream(), Clock::now() - start), options, std::cerr);
}

constexpr Program kProgram{.name = "rocemu-sdp",
                           .synopsis =
                               "Carry standard input and output over the Sockets Direct Protocol.\n"
                               "It ends when both sides' input has ended.\n\n"
                               "Usage: rocemu-sdp [OPTIONS] --listen ADDRESS PORT\n"
                               "       rocemu-sdp [OPTIONS] ADDRESS PORT\n",
                           .example =
                               "  rocemu-sdp --listen 127.77.0.1 5000 </dev/null >copy &\n"
                               "  rocemu-sdp --bind 127.77.0.2 127.77.0.1 5000 <original\n",
                           .operands = kOperands,
                           .options = kOptions,
                           .run = run};

}  // namespace
}  // namespace rocemu::clients::sdp

int main(int argc, char** argv) {
  return rocemu::clients::run_program(rocemu::clients::sdp::kProgram, argc, argv);
}
