"""NVIDIA's libraries in toolkits and in PyTorch's wheels, for the programs and for make."""

import os

import pytest

from support import BUILD, ROOT, run

WHEEL = "lib/python3.12/site-packages/nvidia/cudnn/lib"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A back end that needs one library, which says when it is loaded."""
    folder = tmp_path_factory.mktemp("libraries")
    (folder / "a.c").write_text("void needed(void) {}")
    (folder / "b.c").write_text(
        "#include <stdlib.h>\nvoid needed(void);\nvoid ls_backend_cuda(void) { needed(); exit(0); }"
    )
    shared = "cc", "-shared", "-fPIC", "-o"
    run(*shared, "libneeded.so.9", "a.c", "-Wl,-soname,libneeded.so.9", cwd=folder)
    run(*shared, "back-end.so", "b.c", "./libneeded.so.9", cwd=folder)
    return folder


def load(built, tmp_path, folder, variables, status):
    (tmp_path / "a [b]" / folder).mkdir(parents=True)
    (tmp_path / "a [b]/bin").mkdir()
    os.link(built / "libneeded.so.9", tmp_path / "a [b]" / folder / "libneeded.so.9")
    words = BUILD / "tests/cuda/backend-check", built / "back-end.so", "device", "auto", *"1111"
    return run("env", "-i", *variables, *words, cwd=tmp_path, status=status)


@pytest.mark.parametrize(
    "variable, folder",
    [
        ("CUDA_HOME={}", "lib64"),
        ("PATH=/bin:{}/bin", "lib64"),
        ("PATH=/bin::{}/bin/", WHEEL),
        ("VIRTUAL_ENV={}", WHEEL),
        ("CONDA_PREFIX={}", WHEEL),
        ("HOME={}", f".local/{WHEEL}"),
        ("PYTHONPATH={}", "nvidia/cu13/lib"),
        ("CUDA_WHEELS={}", "nccl/lib"),
    ],
)
def test_a_program_finds_them(built, tmp_path, variable, folder):
    load(built, tmp_path, folder, [variable.format(tmp_path / "a [b]")], status=0)


def test_one_that_is_nowhere_is_named_and_a_relative_path_is_not_followed(built, tmp_path):
    result = load(built, tmp_path, WHEEL, ["PATH=a [b]/bin"], status=1)
    assert "needs libneeded.so.9" in result.stderr and "LD_LIBRARY_PATH" in result.stderr


def test_plain_make_finds_the_wheels_of_the_python_on_the_path(tmp_path):
    files = ["toolkit/bin/nvcc", "toolkit/include/cuda_runtime_api.h", "env/bin/python3"]
    wheels = "env/lib/python3.12/site-packages/nvidia"
    files += ["toolkit/lib64/libcudart_static.a", f"{wheels}/cu13/lib/libcublasLt.so.99"]
    files += [f"{wheels}/cu13/include/cublasLt.h"]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("#!/bin/sh\necho release 99.0\n")
        (tmp_path / name).chmod(0o755)
    path = f"PATH={tmp_path}/toolkit/bin:{tmp_path}/env/bin:/usr/bin:/bin"
    ask = "make", "-s", "-f", "cuda/locate.mk", "--eval=found: ; @echo $(CUBLAS_LIBRARY)"
    found = run("env", "-i", path, *ask, cwd=ROOT).stdout
    assert found == f"{tmp_path}/{wheels}/cu13/lib/libcublasLt.so.99\n"
