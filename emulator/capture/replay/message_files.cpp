#include "emulator/capture/replay/message_files.hpp"

#include <fstream>
#include <ios>
#include <stdexcept>
#include <system_error>

#include "wire/format.hpp"

namespace rocemu::replay {
namespace {

constexpr std::string_view kReadKind = "read";
constexpr std::string_view kPartialEnding = "partial";

bool carries_data(wire::Family family) {
  return family == wire::Family::kSend || family == wire::Family::kWrite ||
         family == wire::Family::kAtomicWrite;
}

}  // namespace

MessageFiles::MessageFiles(std::filesystem::path folder) : folder_{std::move(folder)} {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) throw std::system_error{error, "cannot make the folder " + folder_.string()};
  if (!std::filesystem::is_empty(folder_))
    throw std::invalid_argument{
        fmt::format("the folder {} is not empty, so old and new messages would mix", folder_.string())};
}

std::filesystem::path MessageFiles::path_of(std::uint64_t frame, std::string_view kind,
                                            std::string_view ending) const {
  return folder_ / fmt::format("{:08}-{}.{}", frame, kind, ending);
}

// It is opened for each packet, since any number of messages can be in progress.
void MessageFiles::store(std::uint64_t frame, std::string_view kind, std::uint64_t offset, Bytes data) const {
  const std::filesystem::path path = path_of(frame, kind, kPartialEnding);
  std::fstream file{path, std::ios::binary | std::ios::in | std::ios::out};
  if (!file) file.open(path, std::ios::binary | std::ios::out);
  file.seekp(static_cast<std::streamoff>(offset));
  file.write(reinterpret_cast<const char*>(data.data()), static_cast<std::streamsize>(data.size()));
  file.close();
  if (!file) throw std::system_error{errno, std::generic_category(), "cannot write " + path.string()};
}

void MessageFiles::complete(std::uint64_t frame, std::string_view kind) {
  if (cut_.erase(frame) == 0)
    std::filesystem::rename(path_of(frame, kind, kPartialEnding), path_of(frame, kind, "bin"));
}

void MessageFiles::on_request(const analysis::RequestEvent& request) {
  const analysis::RdmaMessage* message = request.message;
  if (message == nullptr || !carries_data(message->family)) return;
  store(message->first_frame, describe(message->family), message->length - request.packet.payload_size,
        request.packet.payload);
  if (!request.packet.has_all_payload()) cut_.insert(message->first_frame);
}

void MessageFiles::on_message(const analysis::Flow& /*flow*/, const analysis::RdmaMessage& message) {
  if (!carries_data(message.family)) return;
  if (!message.is_whole()) cut_.insert(message.first_frame);
  complete(message.first_frame, describe(message.family));
}

void MessageFiles::on_response(const analysis::ResponseEvent& response) {
  const analysis::LoggedRequest* read = response.request;
  if (read == nullptr || read->family() != wire::Family::kReadRequest || read->responses == read->span ||
      response.packet.opcode().family() != wire::Family::kReadResponse) {
    return;
  }
  const auto index = static_cast<std::uint64_t>(response.position - read->position);
  store(read->frame, kReadKind, index * response.flow.mtu().bytes, response.packet.payload);
  if (index != read->responses) return;
  if (!response.packet.has_all_payload() || read->lacks_headers || response.is_violation)
    cut_.insert(read->frame);
  if (index + 1 == read->span) complete(read->frame, kReadKind);
}

}  // namespace rocemu::replay
