"""The rules of the source tree: which layer may use which, what stays out of the core, and unique type names."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Layer(NamedTuple):
    folder: str
    namespaces: str
    may_use: str


# From the bottom up. A file belongs to the layer with the longest folder that holds it.
LAYERS = {
    "wire": Layer("wire", "wire", ""),
    "abi": Layer("emulator/abi", "abi", ""),
    "os": Layer("emulator/os", "os", "abi"),
    "memory": Layer("emulator/core/memory", "memory", "wire abi"),
    "transport": Layer("emulator/core/transport", "transport", "wire abi memory"),
    "cm": Layer("emulator/core/cm", "cm", "wire abi transport"),
    "steering": Layer("emulator/core/steering", "steering", "wire abi transport"),
    "device": Layer("emulator/core/device", "device", "wire abi memory transport cm steering"),
    "rdmacm": Layer("emulator/core/rdmacm", "rdmacm", "wire abi transport cm device"),
    "diagnosis": Layer("emulator/core/diagnosis", "diagnosis", "wire abi memory transport device rdmacm"),
    "fabric": Layer("emulator/fabric", "fabric", "wire abi transport device"),
    "conformance": Layer("emulator/conformance", "conformance", "wire abi"),
    "pcap": Layer("emulator/capture/pcap", "capture", "wire"),
    "analysis": Layer("emulator/capture/analysis", "analysis", "wire pcap"),
    "replay": Layer("emulator/capture/replay", "replay", "wire abi memory transport analysis"),
    "report": Layer("emulator/capture/report", "report", "wire pcap analysis replay os"),
    "live": Layer("emulator/capture/live", "live", "wire abi os analysis replay report"),
    "netdev": Layer("emulator/daemon/netdev", "netdev", "wire os"),
    "daemon": Layer("emulator/daemon", "daemon",
                    "wire abi os fabric memory transport steering device rdmacm diagnosis pcap netdev"),
    "tester": Layer("emulator/conformance/live", "", "wire abi os conformance device report live netdev daemon"),
    "dpdk_port": Layer("dpdk_port", "dpdk", "wire abi os fabric device netdev daemon"),
    "sysfs": Layer("emulator/daemon/sysfs", "sysfs", "wire abi os netdev daemon"),
    "client": Layer("emulator/client/common", "client", "abi os"),
    "pages": Layer("emulator/client/pages", "pages", "abi os client"),
    "check": Layer("emulator/client/check", "check", "abi os client pages"),
    "ucma": Layer("emulator/client/ucma", "ucma", "abi os client check"),
    "verbs": Layer("emulator/client/verbs", "verbs", "abi os client pages check"),
    "interpose": Layer("emulator/client/interpose", "interpose", "abi os client ucma"),
    "options": Layer("tools/options", "", ""),
    "test clients": Layer("tools", "clients demo", "wire os options"),
    "command": Layer("tools/rocemu", "command",
                     "wire abi os fabric transport pcap analysis replay report live netdev dpdk_port daemon sysfs "
                     "options conformance tester"),
}
CORE = ["wire", "abi", "fabric", "memory", "transport", "cm", "steering", "device", "rdmacm", "diagnosis",
        "conformance"]
LAYER_OF_NAMESPACE = {namespace: name for name, layer in LAYERS.items() for namespace in layer.namespaces.split()}
SOURCES = sorted(path.relative_to(ROOT) for top in ("wire", "emulator", "dpdk_port", "tools")
                 for path in (ROOT / top).glob("**/*.[ch]pp"))
COMMENTS_AND_STRINGS = re.compile(r'//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|\'\\?"\'', re.DOTALL)


def layer_of(path):
    holding = [name for name, layer in LAYERS.items() if Path(path).is_relative_to(layer.folder)]
    assert holding, f"{path} is in no layer"
    return max(holding, key=lambda name: len(LAYERS[name].folder))


def code_of(text):
    return COMMENTS_AND_STRINGS.sub("", text)


def layers_used_by(text):
    """A header that comes in through another one needs no #include, so the names in the code count too."""
    included = {layer_of(path) for path in re.findall(r'#include "(.+)"', text)}
    qualifiers = re.findall(r"(?<![\w:])(?:(?:::)?rocemu::)?(\w+)::", code_of(text))
    opened = re.findall(r"namespace (?:\w+ = )?(?:rocemu::)?(\w+)", code_of(text))
    return included | {LAYER_OF_NAMESPACE[name] for name in qualifiers + opened if name in LAYER_OF_NAMESPACE}


def sources_in(*layers):
    found = {path: (ROOT / path).read_text() for path in SOURCES if layer_of(path) in layers}
    assert found
    return found


@pytest.mark.parametrize("text, expected", [
    ('#include "emulator/core/cm/agent.hpp"', {"cm"}),
    ("void start(cm::Agent& agent, rocemu::fabric::Rule rule);", {"cm", "fabric"}),
    ("using namespace rocemu::os;", {"os"}),
    ('boost::wire::thing("os::log");  // cm::Agent', set()),
])
def test_a_use_is_found_with_or_without_an_include(text, expected):
    assert layers_used_by(text) == expected


def test_the_table_has_no_cycle():
    below = set()
    for name, layer in LAYERS.items():
        assert set(layer.may_use.split()) <= below, name
        below.add(name)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_uses_just_what_the_table_says(name):
    allowed = {name, *LAYERS[name].may_use.split()}
    used = {path: layers_used_by(text) for path, text in sources_in(name).items()}
    assert {str(path): layers - allowed for path, layers in used.items() if layers - allowed} == {}
    assert allowed - set().union(*used.values()) == set(), "the table allows a layer that nothing uses"


def test_dpdk_stays_in_its_folder():
    others = sources_in(*LAYERS.keys() - {"dpdk_port"})
    assert [path for path, text in others.items() if re.search(r"\brte_", text)] == []


def test_the_core_names_no_clock_and_no_io():
    forbidden = re.compile(r"_clock|<(unistd\.h|sys/|fstream|cstdio|thread)")
    assert [path for path, text in sources_in(*CORE).items() if forbidden.search(text)] == []


def test_the_compiled_core_calls_no_clock_and_no_io():
    libraries = [path for name in CORE for path in (ROOT / "build" / LAYERS[name].folder).glob("*.a")]
    assert len(libraries) == len(CORE) - 1, "each layer but abi, which is only headers, must have been built"
    assert clocks_and_io_called_by(libraries) == []


def test_the_sdp_state_machine_calls_no_clock_and_no_io():
    assert clocks_and_io_called_by([ROOT / "build/tools/libsdp.a"]) == []


def clocks_and_io_called_by(libraries):
    listing = subprocess.run(["nm", "--undefined-only", "--demangle", "--just-symbols", *libraries], check=True,
                             capture_output=True, text=True).stdout
    forbidden = re.compile(
        r"^(p?read|p?write|f?open|close|ioctl|mmap|send|recv|e?poll|socket|syscall|getenv|getrandom|"
        r"f?puts|f?printf|fwrite|time|clock_gettime|\w*sleep|pthread_create)\w*$|"
        r"::now\(|std::(thread|random_device|filesystem|c(out|err|log)\b|basic_\w*(fstream|filebuf))")
    return sorted({symbol for symbol in listing.splitlines() if forbidden.search(symbol)})


def test_no_two_types_share_a_name():
    """Nested types go by the name of the type around them, so only those at the level of a namespace count."""
    places = defaultdict(list)
    for path, text in sources_in(*LAYERS).items():
        for name in re.findall(r"^(?:class|struct|enum class|using) (?:alignas\S+ )?([A-Z]\w+)(?: final)? [:{=]", text,
                               re.MULTILINE):
            places[name].append(str(path))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
