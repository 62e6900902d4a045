# Not a part of `make test`: one builds twice more, and the other packs an archive.
.PHONY: test-install test-bundle
INSTALL_PYTEST = LOCKSTEP_BACK_END='$(if $(CUDA_MISSING),,$(CUDA_BACKEND))' $(PYTEST)

test-install: all
	@$(INSTALL_PYTEST) $(addprefix tests/install/,prefix.py manuals.py sources.py) $(PYTEST_FLAGS)

test-bundle: gpu-bundle
	@$(INSTALL_PYTEST) tests/install/archive.py $(PYTEST_FLAGS)
