# Benchmarks beside peers, which get an environment of their own. ARGS goes to the workload:
#   make bench ARGS="--repeats 3"
#   make bench-tfrecord ARGS="--only read write --repeats 7"

PEERS ?= $(CURDIR)/.venv-peers
BENCH_DATA ?= $(CURDIR)/build/bench-data
BENCH_OPTIONS = --peers $(PEERS) --data $(BENCH_DATA) $(ARGS)

BENCHMARKS := tfrecord parquet batch_cost zarr s3 xgboost workers ray ray_xgboost images \
	packed padded tokenize embeddings strings text_files advice shuffle_quality permutation growth scale serial

.PHONY: bench bench-peers

# All of them, one at a time. One that fails does not keep the others from running.
bench:
	$(MAKE) -j 1 --keep-going $(BENCHMARKS:%=bench-%)

bench-peers: $(PEERS)/.peers

$(PEERS)/.peers: benchmarks/requirements-peers.txt
	test -x $(PEERS)/bin/python || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q -r $<
	touch $@

# bench-tfrecord runs benchmarks/tfrecord/run.py, and so on.
bench-%: benchmarks/%/run.py build $(VENV)/.test $(PEERS)/.peers
	$(BIN)/python -m benchmarks.$*.run $(BENCH_OPTIONS)
