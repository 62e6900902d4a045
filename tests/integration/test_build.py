"""What `make` says of an unfit library, and the demo on a few samples."""

import functools
import http.server
import os
import re
import shutil
import threading
from pathlib import Path

import pytest

from support import BUILD, ROOT, read_summary, run
from support.datasets import write_idx_files
from support.programs import mpirun

PACKAGED = Path("/usr/share/datasets/fashion-mnist")


def complaints(tmp_path, headers, *variables):
    """What a parallel make says when `headers` hide the real ones, as pairs of need and cause."""
    for name, macros in headers.items():
        (tmp_path / name).write_text("".join(f"#define {macro}\n" for macro in macros))
    variables = f"BUILD={tmp_path}/build", f"CPPFLAGS=-I{tmp_path}", *variables
    result = run("make", "-k", "-j2", *variables, cwd=ROOT, env={"MAKEFLAGS": ""}, status=2)
    assert not list(tmp_path.rglob("*.o"))
    return re.findall(r"^missing: (.*)\n    (.*)$", result.stderr, re.M)


def test_make_names_each_missing_old_or_serial_library_before_compiling(tmp_path):
    headers = {
        "hdf5.h": ["H5_VERS_MAJOR 1", "H5_VERS_MINOR 14"],
        "dnnl.h": ["DNNL_VERSION_MAJOR 2"],
    }
    hdf5, yaml, dnnl = complaints(tmp_path, headers, "YAML_LIBS=-lno-such-yaml")
    assert "parallel HDF5" in hdf5[0] and f"{tmp_path}/hdf5.h is serial" in hdf5[1]
    assert "YAML_LIBS" in yaml[0] and "-lno-such-yaml" in yaml[1]
    assert "oneDNN 3" in dnnl[0] and f"{tmp_path}/dnnl.h is too old" in dnnl[1]


def test_make_names_a_library_that_lacks_what_its_headers_promise(tmp_path):
    [(need, cause)] = complaints(tmp_path, {}, "HDF5_LIBS=-lm")
    assert "parallel HDF5" in need and "undefined" in cause


def test_make_names_only_the_compiler_if_there_is_none(tmp_path):
    [(need, cause)] = complaints(tmp_path, {}, "CC=no-such-cc")
    assert "set CC" in need and "no-such-cc" in cause


@pytest.fixture
def site(tmp_path):
    """The folder of an MPI with a soname of its own, and with a wrapper that quotes as Intel's."""
    if (ROOT / ".deps/native/include/mpi.h").exists():
        pytest.skip("the MPI from set-up comes first")
    functions = "MPI_Init", "MPI_Finalize", "MPI_Iallreduce"
    declarations = "".join(f"int {name}(void);\n" for name in functions)
    (tmp_path / "mpi.h").write_text("#define MPI_VERSION 3\n" + declarations)
    (tmp_path / "mpi.c").write_text(declarations.replace(";", " { return 0; }"))
    library = "libmpi_gnu_99.so"
    run("cc", "-shared", "-fPIC", f"-Wl,-soname,{library}", "mpi.c", "-o", library, cwd=tmp_path)
    flags = f'-I"{tmp_path}" -L"{tmp_path}" -Xlinker -rpath -Xlinker "{tmp_path}" -lmpi_gnu_99'
    scripts = {"mpicc": f"echo 'gcc {flags}'", "craycc": f'exec cc "$@" {flags}', "mpirun": ""}
    for name, line in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    return tmp_path


def ask_make(*words, status=0):
    command = "make", "-s", "-f", "mk/libraries.mk", *words
    return run(*command, cwd=ROOT, env={"MAKEFLAGS": ""}, status=status)


def test_a_sites_wrapper_gives_the_mpi_and_its_launcher(site):
    assert ask_make("mpi-soname", f"MPICC={site}/mpicc").stdout == "libmpi_gnu_99.so\n"
    shown = ask_make(
        "--eval=show: ; @echo $(MPIRUN) $(PACKAGE_CFLAGS)", "show", f"MPICC={site}/mpicc"
    )
    assert shown.stdout.split()[1] == f"-isystem{site}"
    assert shown.stdout.split()[0] == os.environ.get("MPIRUN", f"{site}/mpirun")


def test_a_compiler_that_links_mpi_by_itself_needs_no_wrapper(site):
    result = ask_make("mpi-soname", "MPICC=no-such-mpicc", f"CC={site}/craycc")
    assert result.stdout == "libmpi_gnu_99.so\n"


def test_an_hdf5_for_another_mpi_is_named(site):
    libraries = f"MPI_LIBS={site}/libmpi_gnu_99.so -Wl,-rpath,{site}"
    result = ask_make("explain-libraries", "NAMES=HDF5", libraries, status=2)
    assert "hdf5.h is built for another MPI" in result.stderr


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "a checkout"
    for part in "scripts", "jobs/recipes":
        shutil.copytree(ROOT / part, folder / part)
    (folder / ".deps").symlink_to(ROOT / ".deps")
    (folder / "launch").symlink_to(shutil.which(mpirun()[0]))
    return folder


def demo(checkout, status=0, **variables):
    variables = {"DATA": "", "MPIRUN": "./launch", "no_proxy": "127.0.0.1", **variables}
    return run(checkout / "scripts/demo", BUILD, env=variables, status=status)


def test_the_demo_ends_with_the_accuracy_and_repeats_it(checkout, tmp_path):
    first = demo(checkout, DATA=str(write_idx_files(tmp_path / "my data", 30)))
    out = checkout / "runs/fashion-mnist"
    expected = f"Test accuracy: {read_summary(out)['test']['top1']:.2%} "
    assert first.stdout.splitlines()[-1].startswith(expected)

    weights = (out / "final.safetensors").read_bytes()
    assert demo(checkout).stdout.splitlines()[-1].startswith(expected)
    assert (out / "final.safetensors").read_bytes() == weights


@pytest.fixture
def mirror(tmp_path):
    """A folder, and its address on a loopback server."""
    path = f"{os.environ['PATH']}:{ROOT}/.deps/python/bin"
    if not any(shutil.which(program, path=path) for program in ("curl", "wget")):
        pytest.skip("needs curl or wget")
    folder = tmp_path / "mirror"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_failed_or_wrong_download_is_not_kept(checkout, mirror):
    folder, address = mirror
    assert "DATA=FOLDER" in demo(checkout, DATA_URL=address, status=1).stderr
    write_idx_files(folder, 3)
    assert "checksum" in demo(checkout, DATA_URL=address, status=1).stderr
    assert not list(checkout.glob("data/**/*ubyte*"))


@pytest.mark.skipif(not PACKAGED.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_files_are_downloaded_and_converted(checkout, mirror):
    folder, address = mirror
    shutil.copytree(PACKAGED, folder, dirs_exist_ok=True)
    demo(checkout, DATA_URL=address, MPIRUN="false", status=1)
    assert len(list(checkout.glob("data/downloads/*/*.gz"))) == 4
    assert (checkout / "data/fashion-mnist/test.json").exists()
