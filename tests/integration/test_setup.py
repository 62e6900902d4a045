"""What set-up decides to install. Every program that could change the machine is a stand-in."""

import os
import pty
import shutil

import pytest

from support import ROOT, run

# The file `missing` holds what the probe would report. Installing a package strikes its library.
INSTALLER = r"""
echo "${0##*/} $*" >>"$STATE/log"
for word; do
    case $word in
    /*) ;; *hdf5*) name=${BAD_HDF5:-HDF5} ;; libopenmpi-dev | libmpich-dev | openmpi) name=MPI ;;
    gcc) name=CC ;; *yaml*) name=YAML ;; *tiff*) name=TIFF ;; *dnn*) name=DNNL ;;
    esac
    gone+=(-e "/^${name-}$/d")
    [[ ${previous-} != --prefix ]] || prefix=$word
    previous=$word
done
sed -i "${gone[@]}" "$STATE/missing"
[[ ${prefix-} ]] || exit 0
mkdir -p "$prefix"/{conda-meta,include,lib}
[[ $* != *" hdf5="* ]] ||
    touch "$prefix"/{include/{hdf5,H5public,mpi}.h,lib/{libhdf5.so,libmpi.so}}
"""
STAND_INS = {
    "apt-get": INSTALLER,
    "micromamba": INSTALLER,
    "sudo": 'echo sudo >>"$STATE/log"; exec "$@"',
    "id": 'echo "${USER_ID:-1000}"',
    "make": 'case $* in *missing-lib*) cat "$STATE/missing" ;; *soname*) echo "$SONAME" ;; esac',
    "patchelf": "",
}
REAL = "bash env awk cat cp dirname grep mkdir rm sed sort touch".split()  # noqa: SIM905


class Machine:
    def __init__(self, folder):
        self.folder, self.native = folder, folder / ".deps/native"
        shutil.copytree(ROOT / "scripts", folder / "scripts")
        (folder / "bin").mkdir()
        for name in REAL:
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name, text in STAND_INS.items():
            self.add(name, text)

    def add(self, name, text=""):
        (self.folder / "bin" / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def set_up(self, missing, status=0, typed=None, goal="install", **variables):
        """The words of all calls of an installer, or of sudo."""
        (self.folder / "missing").write_text("".join(f"{name}\n" for name in missing.split()))
        (self.folder / "log").write_text("")
        variables = {"PATH": self.folder / "bin", "STATE": self.folder, "SONAME": "", **variables}
        command = ["env", "-i", *(f"{key}={value}" for key, value in variables.items())]
        keyboard, terminal = pty.openpty()
        os.write(keyboard, (typed or "").encode())
        options = {"stdin": terminal} if typed else {}
        result = run(*command, self.folder / "scripts/setup", goal, status=status, **options)
        os.close(keyboard), os.close(terminal)
        self.said = result.stderr
        return (self.folder / "log").read_text().split()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def of_mpi(words):
    return [word for word in words if "mpi" in word and "/" not in word]


def test_nothing_missing_is_silent(machine):
    assert machine.set_up("", SUDO="yes") == [] and machine.said == ""


def test_sudo_runs_only_when_told_to(machine):
    words = machine.set_up("YAML")
    assert "yaml" in words and not {"sudo", "apt-get"} & set(words)
    assert machine.set_up("YAML", status=1, CONDA="") == []
    assert "apt-get install libyaml-dev" in machine.said and "SUDO=yes" in machine.said
    assert {"sudo", "libyaml-dev"} <= set(machine.set_up("YAML", SUDO="yes"))
    words = machine.set_up("YAML", USER_ID=0)
    assert "libyaml-dev" in words and "sudo" not in words


def test_a_terminal_is_asked_only_if_nothing_else_would_do(machine):
    assert {"sudo", "libyaml-dev"} <= set(machine.set_up("YAML", typed="y\n", CONDA=""))
    assert machine.set_up("YAML", status=1, typed="\n", CONDA="") == []
    assert machine.set_up("YAML", status=1, typed="y\n", CONDA="", SUDO="no") == []
    assert "sudo" not in machine.set_up("YAML", typed="y\n")


def test_a_bare_machine_gets_everything(machine):
    everything = "CC MPI HDF5 YAML DNNL"
    assert {"gcc", "openmpi", "hdf5=*=mpi_openmpi*", "giflib"} <= set(machine.set_up(everything))
    words = machine.set_up(everything, USER_ID=0)
    assert {"gcc", "libopenmpi-dev", "libhdf5-openmpi-dev", "libgif-dev"} <= set(words)


@pytest.mark.parametrize("missing", ["YAML TIFF DNNL", "CC YAML"])
@pytest.mark.parametrize("user", [0, 1000])
@pytest.mark.parametrize("site", ["mpicc", "CRAY_MPICH_DIR", "MPI_LIBS"])
def test_a_sites_mpi_is_kept_whatever_is_missing(machine, missing, user, site):
    machine.add(site)
    words = machine.set_up(missing, USER_ID=user, **{site: "/opt/mpi"})
    assert any("yaml" in word for word in words) and of_mpi(words) == []


def test_the_systems_mpi_is_kept_too(machine):
    assert of_mpi(machine.set_up("YAML DNNL")) == []
    assert of_mpi(machine.set_up("HDF5", USER_ID=0)) == ["libhdf5-openmpi-dev"]


@pytest.mark.parametrize("soname, mpi", [("libmpi.so.40", "openmpi"), ("libmpi.so.12", "mpich")])
def test_hdf5_comes_for_the_loaded_mpi_and_without_its_own(machine, soname, mpi):
    machine.add("mpicc")
    words = machine.set_up("HDF5", USER_ID=0, SONAME=soname)
    assert "apt-get" not in words and f"hdf5=1.14.3=mpi_{mpi}*" in words
    kept = sorted(path.name for path in machine.native.parent.rglob("*.*"))
    assert kept == ["H5public.h", "hdf5.h", "libhdf5.so"]


@pytest.mark.parametrize("soname", ["libmpi_gnu_123.so.12", "libmpi.so.12"])
def test_without_an_hdf5_that_fits_the_loaded_mpi_nothing_takes_its_place(machine, soname):
    machine.add("mpicc")
    machine.set_up("HDF5", status=1, USER_ID=0, SONAME=soname, BAD_HDF5="yes")
    assert "load a parallel HDF5" in machine.said and "MPICC=" in machine.said
    assert not list(machine.native.parent.rglob("*.*"))
    assert "openmpi" in machine.set_up("MPI HDF5", USER_ID=0, MPICC="")


def test_a_loaded_mpi_that_fails_is_not_replaced(machine):
    machine.add("mpicc")
    assert machine.set_up("MPI HDF5", status=1, USER_ID=0) == []
    assert "bin/mpicc) is never replaced" in machine.said


def test_an_mpi_from_an_earlier_set_up_does_not_silently_win(machine):
    machine.set_up("MPI HDF5")
    machine.add("mpicc")
    machine.set_up("", status=1)
    assert "delete that folder" in machine.said
    assert machine.set_up("", MPICC="") == []


def test_the_bundle_gets_patchelf(machine):
    (machine.folder / "bin/patchelf").unlink()
    assert machine.set_up("") == []
    assert "patchelf" in machine.set_up("", goal="gpu-bundle")
