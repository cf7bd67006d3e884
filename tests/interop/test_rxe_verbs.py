"""The transports against soft-RoCE, in programs that set their QPs up over TCP."""

import pytest
from switch import FROM_GUEST, TO_GUEST

ROUNDS = 20
# The PSN is 17 bytes into the UDP datagram.
LAST_PSN, FIRST_PSN = "@th,136,24 0xffffff", "@th,136,24 0"
ACCESS_ERROR = "remote access error"


def outcomes(trial, subject):
    """The completion status that the requester saw in each case. Both sides check their memory."""
    _, output = trial.over_tcp(f"provoke --cases {subject}")
    return dict(line.split(": ") for line in output.splitlines())


@pytest.mark.basic
@pytest.mark.parametrize("transport", ["rc", "uc", "ud"])
def test_pingpong(trial, transport):
    size = trial.mtu if transport == "ud" else 3 * trial.mtu + 5
    path_mtu = "" if transport == "ud" else f"-m {trial.mtu}"
    for output in trial.over_tcp(f"ibv_{transport}_pingpong -c -e -r {ROUNDS + 5} -n {ROUNDS} -s {size} {path_mtu}"):
        assert f"{ROUNDS} iters in" in output
        assert "invalid data" not in output
    counted = trial.counted()
    assert counted["completed_recvs"] == counted["completed_sends"] == ROUNDS
    assert min(counted["rcvd_bytes"], counted["sent_bytes"]) > ROUNDS * size


def test_psn_wrap(trial):
    requests = FROM_GUEST if trial.we_serve else TO_GUEST
    with trial.link.switch.watching(f"{requests} {LAST_PSN}", f"{requests} {FIRST_PSN}") as counts:
        seen = outcomes(trial, "wrap")
    assert seen == dict.fromkeys(["send", "write", "read", "fetch-add", "compare-swap", "uc send"], "success")
    # A read takes its PSNs without sending a request for each.
    assert min(counts) >= len(seen) - 1
    assert trial.counted()["qp_failures"] == 0


@pytest.mark.basic
def test_receiver_not_ready(trial):
    assert outcomes(trial, "rnr") == {"late receive": "success", "no receive": "RNR retry counter exceeded"}
    counted = trial.counted()
    assert counted["send_rnr_err" if trial.we_serve else "rcvd_rnr_err"] >= 4
    assert counted["retry_rnr_exceeded_err"] == (0 if trial.we_serve else 1)


@pytest.mark.basic
def test_access_errors(trial):
    cases = [f"{operation} {fault}" for operation in ("write", "read", "fetch-add")
             for fault in ("with a wrong key", "past the end", "without the right")]
    assert outcomes(trial, "access") == dict.fromkeys(cases, ACCESS_ERROR)
    counted = trial.counted()
    assert counted["qp_failures"] == len(cases)
    assert counted["drop_access_denied"] == (len(cases) if trial.we_serve else 0)


@pytest.mark.basic
def test_windows_and_send_with_invalidate(trial):
    allowed = [f"{operation} through a window of type {kind}" for operation in ("write", "read", "fetch-add")
               for kind in (1, 2)]
    denied = ["write without the right in a window of type 1", "write without the right in a window of type 2",
              "write through an invalidated window of type 2"]
    assert outcomes(trial, "windows") == {"send that invalidates a window of type 2": "success",
                                          **dict.fromkeys(allowed, "success"), **dict.fromkeys(denied, ACCESS_ERROR)}
    # The key that the send has invalidated is tried once more.
    assert trial.counted()["qp_failures"] == len(denied) + 1
