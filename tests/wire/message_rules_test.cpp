// The rules for the order and the lengths of a message's packets, as tables.
#include "wire/message_rules.hpp"

#include <cstdint>
#include <initializer_list>

#include "tests/support/test.hpp"

namespace rocemu::wire {
namespace {

constexpr Opcode rc_opcode(Operation operation) { return {Service::kRc, operation}; }

TEST_CASE("A message starts only between messages, and goes on only in its own family") {
  using enum Operation;
  struct Row {
    Operation next;
    bool between_messages;
    bool within_send;
    bool within_write;
  };
  for (const Row& row : std::initializer_list<Row>{
           {kSendFirst, true, false, false},
           {kSendMiddle, false, true, false},
           {kSendLast, false, true, false},
           {kSendLastImmediate, false, true, false},
           {kSendLastInvalidate, false, true, false},
           {kSendOnly, true, false, false},
           {kWriteFirst, true, false, false},
           {kWriteMiddle, false, false, true},
           {kWriteLastImmediate, false, false, true},
           {kWriteOnly, true, false, false},
           {kReadRequest, true, false, false},
           {kFetchAdd, true, false, false},
           {kFlush, true, false, false},
       }) {
    const Opcode next = rc_opcode(row.next);
    CAPTURE(next);
    CHECK(may_follow(Family::kUndefined, next) == row.between_messages);
    CHECK(may_follow(Family::kSend, next) == row.within_send);
    CHECK(may_follow(Family::kWrite, next) == row.within_write);
  }
}

TEST_CASE("The opcode and the MTU bound a packet's payload") {
  using enum Operation;
  struct Row {
    Operation operation;
    std::uint32_t least;
    std::uint32_t most;
  };
  for (const Row& row : std::initializer_list<Row>{
           {kSendFirst, 1024, 1024},
           {kWriteMiddle, 1024, 1024},
           {kReadResponseFirst, 1024, 1024},
           {kSendLast, 1, 1024},
           {kReadResponseLast, 1, 1024},
           {kWriteOnly, 0, 1024},
           {kReadResponseOnly, 0, 1024},
           {kAtomicWrite, 8, 8},
           {kReadRequest, 0, 0},
           {kCompareSwap, 0, 0},
           {kFlush, 0, 0},
           {kAcknowledge, 0, 0},
           {kAtomicAcknowledge, 0, 0},
       }) {
    const Opcode opcode = rc_opcode(row.operation);
    CAPTURE(opcode);
    const PayloadBounds bounds = payload_bounds(opcode, 1024);
    CHECK(bounds.contains(row.least));
    CHECK(bounds.contains(row.most));
    CHECK_FALSE(bounds.contains(row.least - 1));
    CHECK_FALSE(bounds.contains(row.most + 1));
  }
}

TEST_CASE("A message has at most 2 GiB, and a write exactly what its RETH announces") {
  CHECK(is_legal_message_length(0x8000'0000));
  CHECK_FALSE(is_legal_message_length(0x8000'0001));

  CHECK(fits_write_length(rc_opcode(Operation::kWriteOnly), 0, 0));
  CHECK(fits_write_length(rc_opcode(Operation::kWriteFirst), 256, 257));
  CHECK_FALSE(fits_write_length(rc_opcode(Operation::kWriteFirst), 256, 256));
  CHECK(fits_write_length(rc_opcode(Operation::kWriteLast), 300, 300));
  CHECK_FALSE(fits_write_length(rc_opcode(Operation::kWriteLast), 299, 300));
  CHECK_FALSE(fits_write_length(rc_opcode(Operation::kWriteLast), 301, 300));
}

TEST_CASE("Every packet of a message is full, apart from the last") {
  CHECK(payload_size_at(0, 256, 0) == 0);
  CHECK(payload_size_at(512, 256, 1) == 256);
  CHECK(payload_size_at(513, 256, 1) == 256);
  CHECK(payload_size_at(513, 256, 2) == 1);
  CHECK(payload_size_at(0x8000'0000, 4096, 0x7'FFFF) == 4096);
}

TEST_CASE("Each kind of request has its kind of response") {
  using enum Family;
  struct Row {
    Family request;
    Family response;
    bool counts_as_rd_atomic;
  };
  for (const Row& row : std::initializer_list<Row>{
           {kSend, kAcknowledge, false},
           {kWrite, kAcknowledge, false},
           {kReadRequest, kReadResponse, true},
           {kFlush, kReadResponse, true},
           {kAtomicWrite, kReadResponse, true},
           {kAtomic, kAtomicAcknowledge, true},
       }) {
    CAPTURE(row.request);
    CHECK(response_family(row.request) == row.response);
    CHECK(is_rd_atomic(row.request) == row.counts_as_rd_atomic);
  }
}

TEST_CASE("An atomic names eight bytes in its AtomicETH, and other requests use the RETH") {
  TransportHeaders headers{.reth = {0x1000, 7, 300}, .atomic = {.address = 0x2000, .rkey = 9}};
  headers.bth.opcode = rc_opcode(Operation::kReadRequest);
  CHECK(remote_target(headers) == Reth{0x1000, 7, 300});
  headers.bth.opcode = rc_opcode(Operation::kFetchAdd);
  CHECK(remote_target(headers) == Reth{0x2000, 9, 8});
}

TEST_CASE("A read may be resumed at an offset, within its range and under its key") {
  constexpr Reth kRead{.address = 0x1000, .rkey = 7, .length = 1000};
  CHECK(resumes_read(kRead, 0, kRead));
  CHECK(resumes_read(kRead, 256, {0x1100, 7, 744}));
  CHECK(resumes_read(kRead, 256, {0x1100, 7, 256}));
  CHECK_FALSE(resumes_read(kRead, 256, {0x1100, 7, 745}));
  CHECK_FALSE(resumes_read(kRead, 256, {0x1000, 7, 744}));
  CHECK_FALSE(resumes_read(kRead, 256, {0x1100, 8, 744}));
}

}  // namespace
}  // namespace rocemu::wire
