"""The self-contained archive, and its check on the stand-ins and on the CPU.

As root, they run in a mount namespace that hides this machine's MPI, HDF5 and oneDNN.
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from install.installing import BACK_END, convert_and_train, libraries_of
from support import BUILD, ROOT, run
from support.datasets import write_idx_files
from support.gpu_check import STANDIN, read_table

ARCHIVE = BUILD / "gpu-bundle.tar.gz"
GLIBC = r"lib(c|m|mvec|dl|rt|util|anl|resolv|pthread)\.so|ld-"
NVIDIA = r"lib(cud|cublas|nccl|nv)"
needs_standins = pytest.mark.skipif(not STANDIN.exists(), reason="needs the CUDA toolkit")


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive") / "it's here"
    folder.mkdir()
    run("tar", "-xf", ARCHIVE, "-C", folder)
    assert os.listdir(folder) == ["gpu-bundle"]
    return folder / "gpu-bundle"


def without_mpi(*variables):
    """The words that start a command with only these variables, and with less of this machine."""
    words = ["env", "-i", f"PATH={Path(sys.executable).parent}:/usr/bin:/bin", *variables]
    if run("unshare", "--mount", "true", status=None).returncode:
        return words
    patterns = "*mpi*", "*pmix*", "*hdf5*", "*hwloc*", "libopen-*", "libmca_*"
    folders = *Path("/usr/lib").glob("*-linux-gnu"), Path("/usr/share"), Path("/etc")
    found = {path.resolve() for at in folders for each in patterns for path in at.glob(each)}
    found |= {path.resolve() for path in Path("/usr/bin").glob("orte*")}
    found |= {(ROOT / ".deps/native").resolve()}
    mounts = [
        f"mount {'-t tmpfs none' if path.is_dir() else '--bind /dev/null'} {shlex.quote(str(path))}"
        for path in sorted(found, reverse=True)
        if path.exists()
    ]
    return ["unshare", "--mount", "sh", "-ec", "\n".join([*mounts, 'exec "$@"']), "sh", *words]


def test_it_is_small_enough_to_carry():
    assert ARCHIVE.stat().st_size < 55 << 20


def test_it_takes_only_glibc_and_nvidia_s_libraries_from_the_machine(top):
    assert (top / "lib/lockstep/liblockstep-cuda.so").exists() == bool(BACK_END)
    copies = top / "lib/lockstep/lib"
    for path in top.rglob("*"):
        assert path.resolve(strict=True).is_relative_to(top)
        assert not re.match(f"{GLIBC}|{NVIDIA}", path.name)
        if not path.is_file() or path.read_bytes()[:4] != b"\x7fELF":
            continue
        section = run("readelf", "-d", path).stdout
        for name in re.findall(r"NEEDED.*\[(.*)\]", section):
            assert re.match(f"{GLIBC}|{NVIDIA}", name) or (copies / name).exists(), (path, name)
        for folder in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", section):
            assert Path(folder.replace("$ORIGIN", str(path.parent))).resolve() == copies, path
    for library in libraries_of(top / "bin/lockstep"):
        assert library.parent == copies or re.match(GLIBC, library.name)


def test_it_serves_as_an_install(top, tmp_path):
    convert_and_train(top, tmp_path)


def test_its_mpirun_starts_its_own_daemon_on_another_node(top, tmp_path):
    moved = tmp_path / "plain"  # Open MPI does not quote the paths in a remote command
    shutil.copytree(top, moved, symlinks=True, copy_function=os.link)
    agent = tmp_path / "agent"
    agent.write_text('#!/bin/sh\nshift\nexec env -i PATH=/usr/bin:/bin sh -c "$*"\n')
    agent.chmod(0o755)
    settings = "plm_rsh_agent", agent, "--mca", "oob_tcp_if_include", "lo"
    launch = moved / "bin/mpirun", "--allow-run-as-root", "--host", "elsewhere", "--mca", *settings
    result = run(*without_mpi(), *launch, "--mca", "if_base_do_not_resolve", 1, "env")
    assert f"OPAL_PKGLIBDIR={moved}/lib/lockstep/lib/openmpi\n" in result.stdout


def check(top, tmp_path, *words, variables=(), status=0):
    words = top / "check", "--small", "--jobs=2", "--row-seconds=600", "--seconds=1800", *words
    result = run(*without_mpi(*variables), *words, cwd=tmp_path, status=None, timeout=1900)
    assert status in (None, result.returncode), (tmp_path / "gpu-check.txt").read_text()
    return read_table(result.stdout)


@pytest.mark.skipif(not BACK_END, reason="the CUDA back end is not built")
def test_the_back_end_finds_nvidia_s_libraries(top, tmp_path):
    told = [f"{name}={os.environ[name]}" for name in ("CUDA_HOME", "PATH") if name in os.environ]
    _, detail = check(top, tmp_path, "device", variables=told, status=None)["device"]
    assert re.search(r"NVIDIA driver|no GPU is visible|\(GPU 0\)", detail)
    assert re.search("loaded /.*libcudnn", (tmp_path / "gpu-check.txt").read_text())


def test_the_check_passes_on_the_cpu(top, tmp_path):
    data = write_idx_files(tmp_path / "idx", 64)
    rows = "classifier-fp16", "captioner-fp16", "two-ranks", "real-data", "lockstep-bf16"
    table = check(top, tmp_path, *rows, "--device=cpu", f"--data={data}")
    assert table.pop("nccl-two-ranks") == ("skip", "only for a GPU")
    assert [verdict for verdict, _ in table.values()] == ["pass"] * len(rows)


@needs_standins
def test_the_check_passes_on_one_stand_in_gpu(top, tmp_path):
    sanitizer = tmp_path / "toolkit/bin/compute-sanitizer"
    sanitizer.parent.mkdir(parents=True)
    body = 'while [ ! -x "$1" ]; do shift; done; "$@" && echo ========= ERROR SUMMARY: 0 errors'
    sanitizer.write_text(f"#!/bin/sh\n{body}\n")
    sanitizer.chmod(0o755)
    variables = (
        f"LOCKSTEP_CUDA_LIBRARY={STANDIN}",
        "STANDIN_GPUS=1",
        f"CUDA_HOME={tmp_path}/toolkit",
    )
    rows = "classifier-bf16", "captioner-bf16", "train-two-ranks", "memcheck"
    table = check(top, tmp_path, *rows, variables=variables)
    assert [verdict for verdict, _ in table.values()] == ["pass"] * len(rows)
    assert table["train-two-ranks"][1].endswith("on one GPU")
