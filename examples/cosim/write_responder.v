// A minimal RoCEv2 responder: one RC QP that takes RDMA writes into one MR, over IPv4.
//
// It stores each frame, judges it, copies its payload and answers, one byte in each clock cycle. It has no ARP, and
// answers to the addresses that a request came from.
`timescale 1ns / 1ps

module write_responder #(
    parameter [47:0] MAC = 48'h02_00_c0_00_02_02,
    parameter [31:0] IP = {8'd192, 8'd0, 8'd2, 8'd2},
    parameter [23:0] QPN = 24'h000011,
    parameter [31:0] RKEY = 32'h00c0ffee,
    parameter [63:0] BASE = 64'h10000,
    parameter integer SIZE = 16384,
    parameter integer MTU = 256
) (
    input wire clk,
    input wire rst,
    // The other end of the connection. The PSN is read during a reset.
    input wire [23:0] remote_qpn,
    input wire [23:0] first_psn,
    // Switches a bug on: the MSN counts packets where it must count messages.
    input wire msn_bug,

    input  wire [7:0] rx_tdata,
    input  wire       rx_tvalid,
    output wire       rx_tready,
    input  wire       rx_tlast,

    output wire [7:0] tx_tdata,
    output wire       tx_tvalid,
    input  wire       tx_tready,
    output wire       tx_tlast
);
  localparam [1:0] RECEIVE = 0, JUDGE = 1, COPY = 2, REPLY = 3;
  localparam [7:0] WRITE_FIRST = 8'h06, WRITE_MIDDLE = 8'h07, WRITE_LAST = 8'h08, WRITE_ONLY = 8'h0a;
  localparam [7:0] FIRST_RESPONSE = 8'h0d, ACKNOWLEDGE = 8'h11, LAST_RESPONSE = 8'h12;
  localparam [7:0] ACK = 8'h1f, NAK_SEQUENCE = 8'h60, NAK_INVALID = 8'h61, NAK_ACCESS = 8'h62;
  // Offsets in a frame.
  localparam integer IP_START = 14, BTH_END = 54, RETH_END = 70, REPLY_ICRC = 58, LONGEST = RETH_END + MTU + 8;
  // What CRC-32 gives for any bytes that are followed by their own CRC.
  localparam [31:0] RESIDUE = 32'hdebb20e3;

  reg [7:0] memory[0:SIZE-1];
  reg [7:0] frame[0:LONGEST-1];
  reg [1:0] state;
  reg [15:0] index;
  reg [31:0] crc;

  // The state of the QP.
  reg [23:0] expected_psn, msn;
  reg has_sent_nak, has_failed, is_in_message;
  reg [31:0] offset, remaining;
  reg [23:0] reply_psn;
  reg [7:0] syndrome;

  // The ICRC starts with eight bytes of ones, and reads the fields that routers may change as ones too.
  function automatic [31:0] icrc_step(input [31:0] sum, input [15:0] at, input [7:0] data);
    integer i;
    begin
      icrc_step = sum ^ (at < IP_START || at == 15 || at == 22 || at == 24 || at == 25 || at == 40 || at == 41 ||
                         at == 46 ? 8'hff : data);
      for (i = 0; i < 8; i = i + 1) icrc_step = (icrc_step >> 1) ^ (icrc_step[0] ? 32'hedb88320 : 32'h0);
      if (at < IP_START - 8) icrc_step = 32'hffffffff;
    end
  endfunction

  // The request's headers.
  wire [47:0] source_mac = {frame[6], frame[7], frame[8], frame[9], frame[10], frame[11]};
  wire [15:0] frame_end = IP_START + {frame[16], frame[17]};
  wire [31:0] source_ip = {frame[26], frame[27], frame[28], frame[29]};
  wire [7:0] opcode = frame[42];
  wire [1:0] pad_count = frame[43][5:4];
  wire ack_request = frame[50][7];
  wire [23:0] psn = {frame[51], frame[52], frame[53]};
  wire [63:0] address = {frame[54], frame[55], frame[56], frame[57], frame[58], frame[59], frame[60], frame[61]};
  wire [31:0] rkey = {frame[62], frame[63], frame[64], frame[65]};
  wire [31:0] length = {frame[66], frame[67], frame[68], frame[69]};

  wire is_roce = {frame[12], frame[13], frame[14]} == 24'h080045 && frame[23] == 17 && {frame[36], frame[37]} == 4791;
  wire is_intact = frame_end >= BTH_END + 4 && index >= frame_end && crc == RESIDUE && frame[43][3:0] == 0;
  wire is_for_qp = {frame[30], frame[31], frame[32], frame[33]} == IP && {frame[44][6:0], frame[45]} == 15'h7fff &&
                   {frame[47], frame[48], frame[49]} == QPN;
  wire is_rc_request = opcode[7:5] == 0 && (opcode < FIRST_RESPONSE || opcode > LAST_RESPONSE);

  wire [23:0] distance = psn - expected_psn;
  wire starts = opcode == WRITE_FIRST || opcode == WRITE_ONLY;
  wire ends = opcode == WRITE_LAST || opcode == WRITE_ONLY;
  wire [15:0] payload_start = starts ? RETH_END : BTH_END;
  wire [15:0] payload_end = frame_end - 4 - pad_count;
  wire [15:0] payload_size = payload_end - payload_start;
  wire [31:0] due = starts ? length : remaining;
  wire is_valid = (starts || ends || opcode == WRITE_MIDDLE) && starts != is_in_message && payload_size <= MTU &&
                  (ends ? payload_size == due : payload_size == MTU && due > MTU);
  // A write of no bytes needs no key.
  wire is_allowed = !starts || length == 0 ||
                    (rkey == RKEY && address >= BASE && length <= SIZE && address - BASE <= SIZE - length);

  // The answer. Its IP packet has 48 bytes and may not be fragmented.
  wire [19:0] ip_sum = 20'h4500 + 48 + 20'h4000 + 20'h4011 + IP[31:16] + IP[15:0] + source_ip[31:16] + source_ip[15:0];
  wire [16:0] folded_sum = ip_sum[15:0] + ip_sum[19:16];
  wire [15:0] ip_checksum = ~(folded_sum[15:0] + {15'd0, folded_sum[16]});
  wire [8*REPLY_ICRC-1:0] reply = {
    {source_mac, MAC, 16'h0800},
    {16'h4500, 16'd48, 16'h0000, 16'h4000, 16'h4011, ip_checksum, IP, source_ip},
    {16'hc000, 16'd4791, 16'd28, 16'h0000},
    {ACKNOWLEDGE, 8'h40, 16'hffff, 8'h00, remote_qpn, 8'h00, reply_psn},
    {syndrome, msn}
  };

  assign rx_tready = state == RECEIVE && !rst;
  assign tx_tvalid = state == REPLY && !rst;
  assign tx_tlast = index == REPLY_ICRC + 3;
  assign tx_tdata = index < REPLY_ICRC ? reply[8*(REPLY_ICRC-1-index)+:8] : ~crc[7:0];

  task answer(input [7:0] with_syndrome, input [23:0] with_psn);
    begin
      syndrome <= with_syndrome;
      reply_psn <= with_psn;
      state <= REPLY;
    end
  endtask

  always @(posedge clk) begin
    if (rst) begin
      state <= RECEIVE;
      index <= 0;
      expected_psn <= first_psn;
      msn <= 0;
      {has_sent_nak, has_failed, is_in_message} <= 0;
    end else
      case (state)
        RECEIVE:
        if (rx_tvalid) begin
          if (index < LONGEST) frame[index] <= rx_tdata;
          // The IP length says where the packet ends, since a short frame is padded.
          if (index < BTH_END || index < frame_end) crc <= icrc_step(crc, index, rx_tdata);
          index <= index + 1;
          if (rx_tlast) state <= JUDGE;
        end

        JUDGE: begin
          state <= RECEIVE;
          index <= 0;
          if (is_roce && is_intact && is_for_qp && is_rc_request && !has_failed) begin
            if (distance[23]) begin
              answer(ACK, expected_psn - 1);
            end else if (distance != 0) begin
              if (!has_sent_nak) answer(NAK_SEQUENCE, expected_psn);
              has_sent_nak <= 1;
            end else if (!is_valid || !is_allowed) begin
              answer(is_valid ? NAK_ACCESS : NAK_INVALID, psn);
              has_failed <= 1;
            end else begin
              if (starts) offset <= address - BASE;
              if (ends || msn_bug) msn <= msn + 1;
              remaining <= due - payload_size;
              is_in_message <= !ends;
              expected_psn <= psn + 1;
              has_sent_nak <= 0;
              index <= payload_start;
              state <= COPY;
            end
          end
        end

        COPY:
        if (index < payload_end) begin
          memory[offset] <= frame[index];
          offset <= offset + 1;
          index <= index + 1;
        end else begin
          state <= RECEIVE;
          index <= 0;
          if (ack_request) answer(ACK, psn);
        end

        REPLY:
        if (tx_tready) begin
          crc <= index < REPLY_ICRC ? icrc_step(crc, index, tx_tdata) : crc >> 8;
          index <= tx_tlast ? 0 : index + 1;
          if (tx_tlast) state <= RECEIVE;
        end
      endcase
  end
endmodule
