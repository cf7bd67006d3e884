#include "emulator/core/device/xrc_domains.hpp"

#include "emulator/abi/errno_error.hpp"

namespace rocemu::device {
namespace {

bool is_departed(const std::pair<transport::EventSink*, abi::Handle>& opener) {
  return opener.first->has_departed();
}

}  // namespace

XrcReceiver::XrcReceiver(std::shared_ptr<XrcDomain> xrcd, const transport::QpSetup& setup)
    : xrcd_{std::move(xrcd)},
      pair_{{.identity = {.type = setup.identity.type,
                          .qpn = setup.identity.qpn,
                          .serial = setup.identity.serial,
                          .events = *this},
             .sq = {.ring = {reinterpret_cast<std::byte*>(&empty_ring_), abi::send_ring_shape({})}},
             .rq = {{}, /*is_shared=*/true, &xrcd_->srqs},
             .ports = setup.ports,
             .limits = setup.limits,
             .first_requests = setup.first_requests}} {
  xrcd_->receivers.emplace(setup.identity.qpn, this);
}

void XrcReceiver::deliver(abi::Handle channel, abi::Event event) {
  for (const auto& [client, handle] : openers_)
    client->deliver(channel, {.type = event.type, .object = handle});
}

void XrcReceiver::explain_failure(wire::Qpn qpn, std::string_view reason) {
  const auto present = std::ranges::find_if_not(openers_, is_departed);
  if (present != openers_.end()) present->first->explain_failure(qpn, reason);
}

bool XrcReceiver::has_departed() const { return std::ranges::all_of(openers_, is_departed); }

// The errnos are those of Linux.
std::shared_ptr<XrcDomain> XrcDomains::open(const abi::OpenXrcDomain& request,
                                            std::optional<SharedFile> file) {
  const auto known = file ? by_file_.find(file->identity) : by_file_.end();
  if (known != by_file_.end()) {
    if (request.must_create != 0)
      throw abi::ErrnoError{EINVAL, "oflags has O_EXCL, and the file already has an XRC domain"};
    return known->second.lock();
  }
  if (request.may_create == 0)
    throw abi::ErrnoError{file ? EAGAIN : EINVAL, "oflags lacks O_CREAT, and fd has no XRC domain"};

  const auto forget = [this](const XrcDomain* gone) {
    if (gone->file) by_file_.erase(gone->file->identity);
    delete gone;
  };
  std::shared_ptr<XrcDomain> xrcd{new XrcDomain{.file = std::move(file)}, forget};
  if (const std::optional<SharedFile>& kept = xrcd->file) by_file_.emplace(kept->identity, xrcd);
  return xrcd;
}

// Numbers are reused as late as possible, since requests for a destroyed SRQ may still be on their way.
std::uint32_t XrcDomains::take_srq_number() {
  while (true) {
    last_srq_number_ = (last_srq_number_ % wire::kMask24) + 1;
    if (srq_numbers_.insert(last_srq_number_).second) return last_srq_number_;
  }
}

XrcDomains::SrqRegistration::SrqRegistration(XrcDomains& domains, XrcDomain& xrcd,
                                             const transport::ReceiveResources& srq)
    : domains_{domains}, xrcd_{xrcd}, number_{domains.take_srq_number()} {
  xrcd.srqs.emplace(number_, std::make_shared<transport::ReceiveResources>(srq));
}

XrcDomains::SrqRegistration::~SrqRegistration() {
  xrcd_.srqs.erase(number_);
  domains_.srq_numbers_.erase(number_);
}

}  // namespace rocemu::device
