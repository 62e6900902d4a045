"""Conversion across ranks and threads, and what is left when it is cut short."""

import fcntl
import functools
import os
import re
import resource
import signal
import time
from pathlib import Path

import pytest
from faults import fault, with_faults

from support import BUILD, lockstep_data, run
from support.datasets import (
    class_files,
    contents,
    picture,
    read_split,
    tar_bytes,
    write_files,
    zip_bytes,
)

FILES = class_files(each=7)


def command(folder, *options, source="source", out="out", ordered=True):
    options += ("--keep-order",) * ordered
    return ["folder", folder / source, "--out", folder / out, "--shard-samples", 4, *options]


def staged(folder):
    """The finished shards that wait for their manifest, as inode numbers."""
    shards = (receipt.with_suffix("") for receipt in folder.glob(".*.receipt"))
    return {shard.stat().st_ino for shard in shards}


def published(folder):
    return {shard.stat().st_ino for shard in folder.glob("train-*.h5")}


@pytest.mark.parametrize(
    ("source", "launches"), [("source", [(None, 3), (4, 1)]), ("a.tgz", [(3, 2)])]
)
def test_the_same_bytes_on_any_ranks_and_threads(tmp_path, source, launches):
    files = FILES | {"dog/3a.png": b"bad"}
    write_files(tmp_path / "source", files)
    write_files(tmp_path, {"a.tgz": tar_bytes(dict(sorted(files.items())), "gz")})
    words = functools.partial(
        command, tmp_path, "--skip-bad", "--threads", source=source, ordered=False
    )
    lockstep_data(*words(1))
    expected = contents(tmp_path / "out")
    time.sleep(1)  # HDF5's times, were they stored, count seconds
    for ranks, threads in launches:
        lockstep_data(*words(threads, out=f"out-{ranks}"), ranks=ranks)
        assert contents(tmp_path / f"out-{ranks}") == expected


def test_shards_end_at_their_size(tmp_path):
    write_files(tmp_path / "source", class_files(each=1, height=400, width=400))  # 480 kB each
    lockstep_data(*command(tmp_path, "--shard-mb", 1))
    assert [s["samples"] for s in read_split(tmp_path / "out/train").manifest["shards"]] == [2, 1]


def test_a_bad_image_on_one_rank_is_reported_once(tmp_path):
    write_files(tmp_path / "source", FILES | {"cat/5.png": b"bad"})
    result = lockstep_data(*command(tmp_path, "--threads", 1), ranks=3, status=2)
    assert result.stderr.count("cat/5.png") == 1


def test_a_killed_conversion_harms_nothing_and_continues(tmp_path):
    out = tmp_path / "out"
    write_files(tmp_path / "source", FILES)
    lockstep_data(*command(tmp_path))
    before = contents(out)
    image = picture(0, kind="JPEG")
    write_files(tmp_path, {"a.tar": tar_bytes({f"a/{i}.jpg": image for i in range(40)})})
    words = command(tmp_path, "--threads", 1, source="a.tar")
    killer = with_faults(fault(0, "flush", ".receipt", "signal", signal.SIGKILL, (3, 3)))
    run(*killer, BUILD / "lockstep-data", *words, status=-signal.SIGKILL)
    assert before.items() <= contents(out).items()
    finished = staged(out)
    assert "2 of 10 shards are finished" in lockstep_data(*words).stderr
    assert len(finished) == 2 and finished <= published(out)
    assert read_split(out / "train").images == [image] * 40
    assert not list(out.glob(".*"))


@pytest.fixture
def interrupted(tmp_path):
    """A conversion that failed in its sixth and last shard, of a source that is now mended."""
    write_files(tmp_path / "source", FILES | {"émeu/6.png": b"bad"})
    lockstep_data(*command(tmp_path), status=2)
    assert len(staged(tmp_path / "out")) == 5 and not list((tmp_path / "out").glob("train*"))
    write_files(tmp_path / "source", {"émeu/6.png": FILES["émeu/6.png"]})
    return tmp_path


def assert_as_if_fresh(folder, *options, finished, **launch):
    said = lockstep_data(*command(folder, *options), **launch).stderr
    assert re.findall(r"(\d+) of \d+ shards are finished", said) == ([finished] if finished else [])
    lockstep_data(*command(folder, *options, out="fresh"))
    assert contents(folder / "out") == contents(folder / "fresh")


def test_continuing_on_other_ranks(interrupted):
    assert_as_if_fresh(interrupted, finished="5", ranks=2)


def test_a_file_changed_behind_its_size_and_date_is_converted_again(interrupted):
    path = interrupted / "source/cat/0.png"
    before = path.stat()
    path.write_bytes(FILES["cat/1.png"])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert_as_if_fresh(interrupted, finished="4")


def test_a_cut_staged_shard_is_made_again(interrupted):
    os.truncate(next((interrupted / "out").glob(".*.receipt")).with_suffix(""), 100)
    assert_as_if_fresh(interrupted, finished="4")


def test_other_options_reuse_nothing(interrupted):
    assert_as_if_fresh(interrupted, "--short-side", 4, finished=None)


def test_other_class_numbers_reuse_nothing(interrupted):
    (interrupted / "classes").write_text("dog\némeu\ncat\n")
    assert_as_if_fresh(interrupted, "--classes", interrupted / "classes", finished=None)


def test_a_failure_while_renaming_leaves_a_whole_split(tmp_path):
    out = tmp_path / "out"
    write_files(tmp_path / "few", class_files(each=2))
    lockstep_data(*command(tmp_path, source="few"))
    write_files(tmp_path / "source", FILES | {"dog/3a.png": b"bad"})
    (out / "train-00003.h5").mkdir()
    lockstep_data(*command(tmp_path, "--skip-bad"), status=1)
    assert read_split(out / "train").images == list(FILES.values())
    lockstep_data("verify", out)
    (out / "train-00003.h5").rmdir()
    assert "dog/3a.png" in lockstep_data(*command(tmp_path), status=2).stderr
    lockstep_data(*command(tmp_path, source="few"))
    assert sorted(contents(out)) == [
        "train-00000.h5",
        "train-00001.h5",
        "train.files.tsv",
        "train.json",
    ]


def test_a_full_disk_keeps_the_old_split(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    write_files(tmp_path / "source", FILES)
    lockstep_data(*command(tmp_path))
    before = contents(tmp_path / "out")
    result = lockstep_data(*command(tmp_path, "--size", 64), preexec_fn=limit_files, status=1)
    assert "cannot write: File too large" in result.stderr
    assert contents(tmp_path / "out") == before


def test_files_of_others_are_left_alone(tmp_path):
    write_files(tmp_path / "source", FILES)
    out = write_files(tmp_path / "out", {"train.json": b'{"annotations": []}'})
    assert "not a manifest" in lockstep_data(*command(tmp_path), status=2).stderr
    with open(out / ".val.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        result = lockstep_data(*command(tmp_path, "--split", "val"), status=2)
    assert "another conversion is writing it" in result.stderr
    assert contents(out) == {"train.json": b'{"annotations": []}', ".val.lock": b""}


@pytest.mark.parametrize("name", ["train-00000.h5", "train.skipped.txt", "train.files.tsv"])
def test_a_file_that_only_has_the_name_of_a_splits_is_left_alone(tmp_path, name):
    write_files(tmp_path / "source", FILES)
    out = write_files(tmp_path / "out", {name: b"mine"})
    assert f"{name}: it belongs to no split" in lockstep_data(*command(tmp_path), status=2).stderr
    assert contents(out) == {name: b"mine"}


def test_a_users_list_beside_a_split_is_left_alone(tmp_path):
    write_files(tmp_path / "source", FILES)
    lockstep_data(*command(tmp_path))
    before = contents(write_files(tmp_path / "out", {"train.files.tsv": b"mine"}))
    assert "Lockstep did not write it" in lockstep_data(*command(tmp_path), status=2).stderr
    assert contents(tmp_path / "out") == before


def test_open_files_stay_few(tmp_path):
    tars = {f"{index}.tar": tar_bytes({"0.png": FILES["cat/0.png"]}) for index in range(100)}
    write_files(tmp_path / "source", tars)
    lockstep_data(
        *command(tmp_path, "--threads", 2),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16)),
    )
    assert len(read_split(tmp_path / "out/train").classes) == 100


@functools.cache
def most_read_by_a_rank(*arguments):
    counted = ["sh", "-c", '"$@" && grep rchar /proc/$$/io', "sh", BUILD / "lockstep-data"]
    said = run(*counted, *arguments, ranks=2).stdout
    return max(map(int, re.findall(r"rchar: (\d+)", said)))


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="the kernel counts no reads")
@pytest.mark.parametrize("source", ["tars.tar", "a.zip", "a.tgz"])
def test_no_rank_reads_more_than_it_must(tmp_path, source):
    files = class_files(map(str, range(8)), each=3, height=300, width=300)
    packings = {
        "tars.tar": lambda: tar_bytes(
            {f"{name}.tar": tar_bytes({name: files[name]}) for name in files}
        ),
        "a.zip": lambda: zip_bytes(files),
        "a.tgz": lambda: tar_bytes(files, "gz"),
    }
    size = (write_files(tmp_path, {source: packings[source]()}) / source).stat().st_size
    # As tiny pixels, so that reading the shards back for their checksums hardly counts.
    words = command(tmp_path, "--size", 4, "--threads", 1, source=source)
    reads = most_read_by_a_rank(*words) - most_read_by_a_rank("--version")
    # A compressed tar is read once to list it and once to convert it; others half by each rank.
    assert size * 0.3 < reads < size * (2.3 if source == "a.tgz" else 0.8)
