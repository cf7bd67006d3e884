"""The rows for a switch with a fault rule, each beside the same daemon with none."""

from daemons import daemon_with
from programs import our_rate
from table import Table, Target

LARGE = 65536
# The row's name, the recovery, the rule, the program, and the least ratio.
ROWS = [("A rule that matches nothing", "classic", "drop,opcode=cnp", "ib_write_bw", 0.9),
        ("`delay=1ms`", "classic", "delay=1ms", "ib_write_bw", None),
        ("`delay=1ms`", "adaptive", "delay=1ms", "ib_write_bw", 0.4),
        ("0.1% loss", "classic", "drop=0.1%", "ib_write_bw", None),
        ("0.1% loss", "adaptive", "drop=0.1%", "ib_write_bw", 0.75),
        ("0.1% loss, `ib_read_bw`", "adaptive", "drop=0.1%", "ib_read_bw", 0.75),
        ("1% loss", "classic", "drop=1%", "ib_write_bw", None),
        ("1% loss", "adaptive", "drop=1%", "ib_write_bw", 0.4),
        ("1% loss, `ib_read_bw`", "adaptive", "drop=1%", "ib_read_bw", 0.4)]


def run(table: Table) -> None:
    for name, recovery, rule, test, bound in ROWS:
        if not table.wants(name):
            continue
        option = f"--recovery={recovery}"
        with daemon_with(option, f"--fault={rule}") as impaired, daemon_with(option) as plain:
            table.compare(name, "default" if recovery == "classic" else recovery, "Gb/s",
                          lambda: our_rate([impaired], test, LARGE, iterations=0 if bound else 3000).gbits,
                          "no rule", lambda: our_rate([plain], test, LARGE).gbits, Target(bound) if bound else None)
