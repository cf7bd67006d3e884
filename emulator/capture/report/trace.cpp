#include "emulator/capture/report/trace.hpp"

#include <unistd.h>

#include <filesystem>
#include <new>
#include <system_error>

#include "emulator/capture/analysis/cm_tracker.hpp"

namespace rocemu::report {
namespace {

TraceRow::Role role_of(const analysis::CapturedPacket& packet, const analysis::PacketAnnotation& annotation) {
  using enum TraceRow::Role;
  if (packet.icrc == analysis::CapturedPacket::Icrc::kBad && !annotation.position) return kDamaged;
  if (!packet.opcode().is_response()) return annotation.is_retransmission ? kRetransmission : kRequest;
  return packet.headers.aeth.syndrome.kind() == wire::SyndromeKind::kAck ? kResponse : kNak;
}

[[noreturn]] void fail_on_temporary_file() {
  throw std::system_error{errno, std::generic_category(),
                          "--html cannot write its temporary file; TMPDIR says where that goes"};
}

}  // namespace

Trace::Trace() {
  std::string path = std::filesystem::temp_directory_path() / "rocemu-trace-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) fail_on_temporary_file();
  unlink(path.c_str());
  file_.reset(fdopen(descriptor, "w+b"));
  if (!file_) throw std::bad_alloc{};
}

void Trace::on_packet(const analysis::Flow* flow, const analysis::CapturedPacket& packet,
                      const analysis::PacketAnnotation& annotation) {
  if (flow == nullptr || annotation.is_duplicate) return;
  const std::optional<wire::Mad> mad = analysis::cm_message_in(packet);
  const TraceRow row{.flow = flow,
                     .frame = packet.frame,
                     .time = packet.time,
                     .position = annotation.position,
                     .psn = packet.psn(),
                     .aeth = packet.headers.aeth,
                     .payload_size = packet.payload_size,
                     .opcode = packet.opcode(),
                     .role = role_of(packet, annotation),
                     .name = mad ? mad->name().data() : nullptr};
  if (std::fwrite(&row, sizeof row, 1, file_.get()) != 1) fail_on_temporary_file();
}

void Trace::for_each(const std::function<void(const TraceRow&)>& visit) {
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_on_temporary_file();
  for (TraceRow row; std::fread(&row, sizeof row, 1, file_.get()) == 1;) visit(row);
}

}  // namespace rocemu::report
