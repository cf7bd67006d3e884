"""Prints the public interface of the rocemu on the PATH, one fact on each line.

The facts are its commands, options, the names of its counters, and the fields of its JSON reports with their types.
A release's are kept in its folder as interface.txt. It writes files into the current folder.
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

CAPTURES = ["rc-loss.pcap", "cm-rping.pcap", "rc-remote-access-nak.pcap", "rc-atomics.pcap", "ud-pingpong.pcap"]
SOCKET = ["--socket", "interface.sock"]
TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300).stdout


def report(*words):
    return json.loads(output_of("rocemu", *words, *SOCKET, "--json"))


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start(*command):
    return subprocess.Popen(["rocemu", "run", *SOCKET, "--", *command, "--json"], stdout=subprocess.PIPE,
                            stderr=subprocess.DEVNULL, text=True)


def start_traffic(*options):
    server = start("rocemu-traffic", "--bind", "127.77.0.1")
    wait_for(lambda: report("status")["listeners"])
    return server, start("rocemu-traffic", "--bind", "127.77.0.2", *options, "127.77.0.1")


def fields_of(name, value):
    if value is not None:
        yield f"json {name} {TYPES[type(value)]}"
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"json {name}.{key}"
        yield from fields_of(f"{name}.{key}", item)
    for item in value if isinstance(value, list) else ():
        yield from fields_of(f"{name}[]", item)


def options():
    commands = re.findall(r"^  (\w+)  ", output_of("rocemu", "--help"), re.MULTILINE)
    for words in [("rocemu", command) for command in commands] + [("rocemu-traffic",), ("rocemu-rds",)]:
        yield f"command {' '.join(words)}"
        for short, long, value in re.findall(r"^  (?:(-\w) \[ )?(--[\w-]+)(?: \])?( [A-Z])?",
                                             output_of(*words, "--help"), re.MULTILINE):
            yield from (f"option {' '.join(words)} {each}{' VALUE' if value else ''}" for each in (short, long) if each)


def reports_on_a_daemon():
    yield "fault-add", report("fault", "add", "ecn=1%")
    yield "fault-list", report("fault", "list")
    pair = start_traffic("--duration", "3600", "--mix", "write")
    wait_for(lambda: any(qp["counters"]["completed_sends"] > 100 for qp in report("counters", "--qps")["qps"]))
    yield "top", report("top", "--count", "1", "--interval", "500ms")
    yield "trace", report("trace", "--count", "1", "--kind", "packet")
    for subject in ("status", "qp"):
        yield subject, report(subject)
    yield "counters", report("counters", "--qps")
    report("fault", "add", "access-nak")
    for each in pair:
        each.communicate()
    yield "why", report("why")
    output_of("rocemu", "fault", "clear", *SOCKET)

    for name, each in zip(("traffic-server", "traffic-client"), start_traffic("--count", "50")):
        yield name, json.loads(each.communicate()[0])
    ends = ["127.77.0.1", "127.77.0.2"]
    for each in [start("rocemu-rds", "--count", "20", *addresses) for addresses in (ends, ends[::-1])]:
        yield "rds", json.loads(each.communicate()[0])


def reports(captures):
    with subprocess.Popen(["rocemu", "daemon", *SOCKET]) as daemon:
        try:
            wait_for(Path(SOCKET[1]).exists)
            yield from reports_on_a_daemon()
        finally:
            daemon.terminate()
    yield "demo", json.loads(output_of("rocemu", "demo", "--json"))
    for command in ("inspect", "replay"):
        for name in CAPTURES:
            yield command, json.loads(output_of("rocemu", command, "--json", captures / name))


if __name__ == "__main__":
    facts = {*options(), *(fact for name, value in reports(Path(sys.argv[1])) for fact in fields_of(name, value))}
    # A field that is listed with its type needs no line without it.
    if "--all" not in sys.argv:
        facts -= {fact.rpartition(" ")[0] for fact in facts if fact.startswith("json")}
    print("\n".join(sorted(facts)))
