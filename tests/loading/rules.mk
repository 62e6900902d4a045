# The programs through which this folder's Python tests, and `make bench`, reach src/data.
$(BUILD)/tests/loading/%: $(BUILD)/obj/tests/loading/%.o $(LIBRARY)
	$(LINK) $(LS_LIBS)

test-python: $(BUILD)/tests/loading/driver
bench: $(BUILD)/tests/loading/rate

test-python: $(BUILD)/tests/loading/plugins/libplugin.so
$(BUILD)/tests/loading/plugins/libplugin.so: tests/loading/plugin.c $(CONFIGURATION)
	$(call show,CC) $(CC) $(LS_CFLAGS) -shared -fPIC $< -o $@
