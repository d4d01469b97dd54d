# Runs the parsers under libFuzzer with the address and undefined-behaviour sanitizers. Needs
# Clang 16 or later with its runtime libraries. The corpus, the logs and any finding stay in build/fuzz.

FUZZ_CXX ?= clang++
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= tfrecord example parquet zarr_metadata zarr_shards tar npy npz tokens arrow text index row_file state storage

.PHONY: fuzz
fuzz: $(VENV)/.test
	$(BIN)/cmake -G Ninja -S tests/fuzz -B build/fuzz --log-level=WARNING \
		-DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DPython_EXECUTABLE=$(BIN)/python
	$(BIN)/cmake --build build/fuzz -j $(JOBS)
	$(BIN)/python tests/fuzz/seeds.py build/fuzz/corpus
	$(MAKE) -j $(JOBS) --keep-going $(FUZZ_TARGETS:%=fuzz-%)

fuzz-%:
	mkdir -p build/fuzz/corpus/$*
	cd build/fuzz && FEEDRAIL_FUZZ_TARGET=$* FEEDRAIL_FUZZ_CORPUS=corpus/$* ./fuzz \
		-max_total_time=$(FUZZ_SECONDS) -max_len=16384 -timeout=60 -malloc_limit_mb=256 \
		-entropic=0 -artifact_prefix=$*- corpus/$* >$*.log 2>&1 || { tail -n 60 $*.log; exit 1; }
	@tail -n 1 build/fuzz/$*.log
