// XRC domains, and the receiving QPs in them. Unlike all other objects, processes share these.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "emulator/core/device/scheduler.hpp"

namespace rocemu::device {

/// The file by which several processes name one XRC domain.
struct SharedFile {
  using Identity = std::pair<std::uint64_t, std::uint64_t>;

  /// Its device and inode numbers.
  Identity identity;
  /// Keeps the file open, so that no other file can get the same numbers.
  std::shared_ptr<const void> pin;
};

class XrcReceiver;

struct XrcDomain {
  std::optional<SharedFile> file;
  transport::XrcSrqs srqs;
  std::map<wire::Qpn, XrcReceiver*> receivers;
};

/// An XRC_RECV QP. It lasts while any process has a handle to it, and each such process gets its events.
class XrcReceiver final : public std::enable_shared_from_this<XrcReceiver>, private transport::EventSink {
 public:
  /// The QP takes its number and its ports from `setup`, but neither its queues nor its event sink.
  XrcReceiver(std::shared_ptr<XrcDomain> xrcd, const transport::QpSetup& setup);
  XrcReceiver(const XrcReceiver&) = delete;
  XrcReceiver& operator=(const XrcReceiver&) = delete;
  ~XrcReceiver() override { xrcd_->receivers.erase(pair_.context().qpn); }

  ScheduledQp& pair() { return pair_; }
  void open(transport::EventSink& client, abi::Handle handle) { openers_.emplace_back(&client, handle); }
  void close(transport::EventSink& client, abi::Handle handle) {
    std::erase(openers_, std::pair{&client, handle});
  }
  bool is_open() const { return !openers_.empty(); }

 private:
  void deliver(abi::Handle channel, abi::Event event) override;
  void explain_failure(wire::Qpn qpn, std::string_view reason) override;
  bool has_departed() const override;

  std::shared_ptr<XrcDomain> xrcd_;
  std::vector<std::pair<transport::EventSink*, abi::Handle>> openers_;
  /// The QP has no sends, so no client maps this ring.
  abi::RingHeader empty_ring_{};
  ScheduledQp pair_;
};

/// The XRC domains of one device. They must all be destroyed before this is.
class XrcDomains {
 public:
  /// Throws `ErrnoError` if `O_CREAT` or `O_EXCL` does not fit whether the file has an XRC domain.
  std::shared_ptr<XrcDomain> open(const abi::OpenXrcDomain& request, std::optional<SharedFile> file);

  /// Keeps an SRQ in an XRC domain, under a number that no other SRQ of the device has.
  class SrqRegistration {
   public:
    SrqRegistration(XrcDomains& domains, XrcDomain& xrcd, const transport::ReceiveResources& srq);
    SrqRegistration(const SrqRegistration&) = delete;
    SrqRegistration& operator=(const SrqRegistration&) = delete;
    ~SrqRegistration();

    std::uint32_t number() const { return number_; }

   private:
    XrcDomains& domains_;
    XrcDomain& xrcd_;
    std::uint32_t number_;
  };

 private:
  std::uint32_t take_srq_number();

  std::map<SharedFile::Identity, std::weak_ptr<XrcDomain>> by_file_;
  std::set<std::uint32_t> srq_numbers_;
  std::uint32_t last_srq_number_ = 0;
};

}  // namespace rocemu::device
