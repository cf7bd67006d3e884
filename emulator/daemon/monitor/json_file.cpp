#include "emulator/daemon/monitor/json_file.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cstddef>

namespace rocemu::daemon {

JsonFile::JsonFile()
    : file_{os::checked(memfd_create("rocemu-report", MFD_CLOEXEC), "cannot create a file for the report")} {}

void JsonFile::add_text(std::string_view json) {
  constexpr std::size_t kMostUnwritten = std::size_t{32} << 10U;
  if (std::exchange(needs_comma_, true)) unwritten_ += ',';
  unwritten_ += json;
  if (unwritten_.size() > kMostUnwritten) flush();
}

void JsonFile::add_fields(const Json& object) {
  const std::string text = to_text(object);
  add_text(std::string_view{text}.substr(1, text.size() - 2));
}

void JsonFile::open(std::string_view text, char closer) {
  add_text(text);
  closers_ += closer;
  needs_comma_ = false;
}

void JsonFile::open_array(std::string_view name) { open(fmt::format(R"("{}":[)", name), ']'); }

void JsonFile::open_object() { open("{", '}'); }

void JsonFile::close() {
  unwritten_ += closers_.back();
  closers_.pop_back();
  needs_comma_ = true;
}

const os::UniqueFd& JsonFile::finish() {
  while (!closers_.empty()) close();
  flush();
  return file_;
}

void JsonFile::flush() {
  while (!unwritten_.empty()) {
    const ssize_t written = write(file_.get(), unwritten_.data(), unwritten_.size());
    unwritten_.erase(0, static_cast<std::size_t>(os::checked(written, "cannot write the report")));
  }
}

}  // namespace rocemu::daemon
