"""The test clients survive the failure of any call. This takes minutes, so only `tools/dev checks` runs it."""

import json

import pytest

TRAFFIC = """
    rocemu-traffic --timeout 2 &
    until rocemu status | grep -q listens; do kill -0 $! 2>/dev/null || { wait $!; exit; }; done
    rocemu-traffic --timeout 2 --count 20 127.77.0.1
    status=$?
    kill $! 2>/dev/null
    wait
    exit $status"""
RDS = """
    rocemu-rds --timeout 2 --count 20 127.77.0.1 127.77.0.2 &
    rocemu-rds --timeout 2 --count 20 127.77.0.2 127.77.0.1
    status=$?
    wait $! && exit $status"""
SDP = """
    rocemu-sdp --timeout 2 --listen 127.77.0.1 5000 </dev/null >/dev/null &
    until rocemu status | grep -q listens; do kill -0 $! 2>/dev/null || { wait $!; exit; }; done
    head -c 100000 /dev/zero | rocemu-sdp --timeout 2 127.77.0.1 5000
    status=$?
    kill $! 2>/dev/null
    wait
    exit $status"""


@pytest.mark.parametrize("script", [TRAFFIC, RDS, SDP], ids=["traffic", "rds", "sdp"])
def test_no_failing_call_hangs_or_crashes_a_client(shell, script):
    sweep = shell.start(["rocemu", "sweep", "--json", "--timeout", "30s", "--", "sh", "-c", script])
    # The sweep has a time limit for each of its runs.
    output, errors = sweep.communicate()
    assert output, errors
    results = json.loads(output)["results"]
    assert [each for each in results if each["outcome"] in ("hung", "crashed")] == []
    assert len(results) >= 20 and any(each["outcome"] == "error" for each in results)
