# The job scripts, and the full soak. `make test` has only a short soak.
.PHONY: test-cluster cluster/slurm cluster/others test-mpich mpich/all soak

# Side by side, as most of Slurm's time is waiting.
test-cluster: all
	@$(MAKE) $(if $(filter -j%,$(MAKEFLAGS)),,-j2) -k -Otarget cluster/slurm cluster/others

cluster/others:
	@$(PYTEST) tests/cluster/pbs_jobs.py tests/cluster/workstation.py \
	    tests/cluster/mpirun_scaling.py $(PYTEST_FLAGS)

cluster/slurm:
	@if tests/cluster/isolate --allowed; then \
	    tests/cluster/isolate env $(PYTEST) tests/cluster/slurm_jobs.py $(PYTEST_FLAGS); \
	else \
	    echo "test-cluster: Slurm was NOT tested: that takes root, with the right to make namespaces"; \
	    test -z '$(REQUIRE_SLURM)'; \
	fi

# Both programs again, against the MPICH and HDF5 that set-up unpacks. To be quick this takes the CPU
# back end, which sees neither library, from the main build, and does not optimise the rest.
MPICH := $(CURDIR)/.deps/mpich/usr
MPICH_LIB = $(wildcard $(MPICH)/lib/*-linux-gnu*)
CPU_OBJECTS = $(filter $(BUILD)/obj/src/cpu/%,$(LIBRARY_OBJECTS))
OTHER_SOURCES = $(patsubst $(BUILD)/obj/%.o,%.c,$(filter-out $(CPU_OBJECTS),$(LIBRARY_OBJECTS)))

test-mpich: all
	@test -d '$(MPICH)' || { echo "test-mpich: MPICH is missing; 'scripts/setup test-mpich' takes it from apt" >&2; exit 1; }
	@mkdir -p $(BUILD)/mpich && printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$$@"\n' \
	    '$(MPICH_LIB)' '$(MPICH)/bin/mpiexec.hydra' >$(BUILD)/mpich/mpiexec.mpich && chmod +x $(BUILD)/mpich/mpiexec.mpich
	@$(MAKE) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(or $(JOBS),2)) BUILD=$(BUILD)/mpich CFLAGS='-O0 $(filter -W%,$(CFLAGS))' \
	    MPIRUN=$(BUILD)/mpich/mpiexec.mpich LIBRARY_OBJECTS='$$(call objects,$(OTHER_SOURCES)) $(CPU_OBJECTS)' \
	    MPI_CFLAGS='-isystem$(dir $(wildcard $(MPICH)/include/*/mpich/mpi.h))' \
	    HDF5_CFLAGS='-isystem$(MPICH)/include/hdf5/mpich' HDF5_LIBS='-L$(MPICH_LIB) -lhdf5_mpich' \
	    MPI_LIBS='-L$(MPICH_LIB) -Wl,--disable-new-dtags,-rpath,$(MPICH_LIB) -lmpich' mpich/all

MPICH_TESTS := tests/integration/test_watchdog.py::test_ranks_with_devices \
    tests/integration/test_watchdog.py::test_a_hang_is_reported_once \
    tests/integration/test_doctor.py::test_a_sound_allocation_passes \
    tests/cluster/workstation.py::test_ctrl_c_and_a_closed_terminal_save \
    $(addprefix tests/cluster/pbs_jobs.py::,test_qdel_saves_and_holds test_conversion \
        test_a_job_out_of_time_is_resubmitted_and_ends_as_an_unbroken_run)
MPICH_SLURM_TEST := tests/cluster/slurm_jobs.py::test_a_signalled_job_is_requeued_and_ends_as_an_unbroken_run

mpich/all: all $(addprefix $(BUILD)/tests/,ranks/test_dist ranks/test_checkpoint integration/faults.so integration/failing_ranks)
	@if tests/cluster/isolate --allowed; then apart=tests/cluster/isolate slurm=$(MPICH_SLURM_TEST); \
	else echo "test-mpich: Slurm was NOT tested"; test -z '$(REQUIRE_SLURM)' || exit; fi; \
	for test in $(filter $(BUILD)/tests/ranks/%,$^); do \
	    $$apart $(RUN_RANKS) 3 $$test >$$test.log 2>&1 || { cat $$test.log; exit 1; }; \
	    printf '  %-5s %s\n' PASS $$test; \
	done; \
	$$apart env $(PYTEST) $(MPICH_TESTS) $$slurm $(PYTEST_FLAGS)

soak: all
	@SOAK_KILLS=$(or $(KILLS),200) $(PYTEST) -s tests/cluster/test_soak.py tests/cluster/flat_memory.py $(PYTEST_FLAGS)
