"""Reads what the GPU check prints."""

import re

from support.programs import BUILD

STANDIN = BUILD / "tests/cuda/liblockstep-cuda.so"


def read_table(text):
    """{row: (verdict, detail)}, in the rows' order."""
    rows = re.findall(r"^(\S+) +(pass|FAIL|SLOW|skip) +\d+ s  (.*)$", text, re.M)
    return {name: (verdict, detail) for name, verdict, detail in rows}


def verdicts(table):
    return [verdict for verdict, _ in table.values()]
