"""No command replaces a file that Lockstep did not write."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny import Run, the_error, warnings

from support import ROOT, lockstep

MINE = {
    "data.json": '{"height": 8, "width": 8, "channels": 3}\n',
    "summary.json": '{\n  "status": "done"\n}\n',
    "metrics.jsonl": '{"step": 1, "epoch": 0.5, "loss": 2}\n',
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("files")).train()


@pytest.mark.parametrize(("name", "ranks"), [*((name, 1) for name in MINE), ("data.json", 2)])
def test_a_run_does_not_begin_among_them(tmp_path, name, ranks):
    run = Run(tmp_path, ".")
    (tmp_path / name).write_text(MINE[name])
    before = run.files()
    assert name in the_error(run.train(status=2, ranks=ranks).process)
    assert run.files() == before


def test_files_with_the_names_of_its_drafts_and_its_claim(tmp_path):
    run = Run(tmp_path, ".")
    for name in "summary.json.tmp", ".claim":
        (tmp_path / name).write_text("my notes on 3 runs")
    assert ".claim" in the_error(run.train(status=2).process)
    (tmp_path / ".claim").rename(tmp_path / "claim")
    run.train()
    for name in "summary.json.tmp", "claim":
        assert (tmp_path / name).read_text() == "my notes on 3 runs"


def test_a_run_under_way_moves_them_aside(tmp_path):
    run = Run(tmp_path).stop_at(5)
    for name in MINE:
        (run.out / name).write_text("mine")
    save_file({"w": np.ones(1)}, run.out / "best.safetensors")
    best = run.weight_bytes("best")
    assert run.train().summary["status"] == "done"
    for name in MINE:
        assert (run.out / name.replace(".", ".earlier.")).read_text() == "mine"
    assert run.weight_bytes("best.earlier") == best


def test_each_recipe_that_is_written_into_out_is_kept(tmp_path):
    run = Run(tmp_path, ".")
    first = run.recipe.read_text()
    run.stop_at(2).stop_at(3)
    assert not [line for line in warnings(run.process) if "moved" in line]
    second = f"# a note\n{run.recipe.read_text()}"
    run.recipe.write_text(second)
    run.train()
    kept = {path.name: path.read_text() for path in tmp_path.glob("recipe.earlier*")}
    assert kept == {"recipe.earlier.yaml": first, "recipe.earlier-2.yaml": second}


def test_each_end_of_a_run_that_is_made_longer_is_kept(tmp_path):
    run = Run(tmp_path)
    ends = [run.train(f"train.epochs={epochs}").weight_bytes() for epochs in (1, 2, 3, 4)]
    names = "final.earlier", "final.earlier-2", "final.earlier-3", "final"
    assert [run.weight_bytes(name) for name in names] == ends


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("w.safetensors", "export {run}/checkpoints/step-00000012.h5 w.safetensors"),
        ("page.html", "report {run} --out page.html --csv other.csv"),
        ("table.csv", "report {run} --out other.html --csv table.csv"),
        ("scaling.csv", "scaling ."),
        ("scaling.html", "scaling ."),
        ("trace.json", "bench {run}/recipe.yaml --steps 1 --trace trace.json"),
        (
            "found.json",
            "eval {kept}/checkpoint-v1/captioner --results found.json"
            " data.train={kept}/data-v1/features/train",
        ),
    ],
)
def test_other_commands_replace_only_their_own(tmp_path, run, name, command):
    point = {"ranks": 1, "batch": 8, "samples_per_s": 10, "step_s": 0.8, "allreduce_s": 0}
    (tmp_path / "weak-1.json").write_text(json.dumps(point))
    words = command.format(run=run.out, kept=ROOT / "tests/fixtures").split()
    path = tmp_path / name
    if name.endswith("safetensors"):
        save_file(run.weights(), path, metadata={"format": "pt"})
    else:
        path.write_text("<!DOCTYPE html>\n" if name.endswith("html") else "run,status\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert name in the_error(lockstep(*words, cwd=tmp_path, status=2))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    path.unlink()
    for _ in range(2):
        lockstep(*words, cwd=tmp_path)
