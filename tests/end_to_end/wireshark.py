"""Reads captures with Wireshark's tshark, as a check that is independent of our own decoder."""

# With these, tshark guesses at the protocol of an RDMA payload. Sooner or later random data looks like one of them,
# and tshark then calls a sound frame malformed, or shows the fields of headers that are not there.
PAYLOAD_HEURISTICS = {
    "eth_over_ib", "fc_infiniband", "iser_ib_private", "iser_infiniband", "lnet_ib", "lnet_ib_cm_private",
    "mellanox_eoib", "nvme_rdma", "nvme_rdma_cm_private", "rpcrdma_infiniband", "sdp_ib_private", "sdp_infiniband",
    "smb_direct_infiniband", "smcr_infiniband"}
SDP_HEURISTICS = {"sdp_ib_private", "sdp_infiniband"}
PREFERENCES = ["ip.check_checksum:TRUE", "tcp.check_checksum:TRUE",
               "udp.ignore_ipv6_zero_checksum:TRUE"]  # RoCEv2 peers all send that.


def decode(shell, capture, *fields, only="frame", heuristics=frozenset()):
    """One tuple for each frame that passes the display filter `only`."""
    output = shell.output(
        "tshark", "-r", capture, "-Y", only, "-T", "fields", "-E", "occurrence=f", *(f"-e{field}" for field in fields),
        *(f"-o{preference}" for preference in PREFERENCES),
        *(f"--disable-heuristic={name}" for name in sorted(PAYLOAD_HEURISTICS - heuristics)))
    return [tuple(line.split("\t")) for line in output.splitlines()]


def column(shell, capture, field, **options):
    """The field of each frame, or an empty string where a frame lacks it."""
    return [value for value, in decode(shell, capture, field, **options)]
