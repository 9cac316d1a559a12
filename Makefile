# `demo`, `test`, `soak`, `lint`, `install` and `conformance` need only Rust. `interop` and `bench` also need Python 3.11+.
TARGET := $(or $(CARGO_TARGET_DIR),target)
INTEROP := $(TARGET)/python-interop
PEERS := $(TARGET)/python-peers
BENCH := $(PEERS)/bin/python -B
BENCH_FLAGS = --work $(TARGET)/bench --hindsql $(TARGET)/release/hindsql
DEMO := $(TARGET)/demo
IN_DEMO := @cargo run --quiet --locked --bin hindsql --
SQLITE_RATES := slt --set integer_division=true --set default_null_order=nulls_first_on_asc_last_on_desc \
	--rates sqllogic/rates.txt
SAMPLE := select1.test evidence/in1.test evidence/in2.test random/aggregates/slt_good_129.test

.PHONY: demo test soak lint install conformance conformance-sample interop lint-python bench

demo:
	cargo run --locked --bin hindsql -- sql -f data/demo.sql
	rm -rf $(DEMO) && cp -R data/shop $(DEMO) && rm -rf $(DEMO)/shop.hindsql
	@printf '\n== The sample project: a first build\n'
	$(IN_DEMO) build --project-dir $(DEMO)
	@printf '\n== Nothing has changed\n'
	$(IN_DEMO) build --project-dir $(DEMO)
	@printf '\n== A day of orders arrives: the weekly side is left alone\n'
	cp data/orders_day3.csv $(DEMO)/raw/orders/2026-01-11.csv
	$(IN_DEMO) build --project-dir $(DEMO)
	$(IN_DEMO) sql --project-dir $(DEMO) -c "FROM dev.revenue_by_plan ORDER BY plan"

test:
	cargo test --locked --workspace

soak:
	HINDSQL_SEEDS=10000 cargo test --locked --workspace --release --test database -- simulation::every

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

install:
	cargo install --locked --path crates/hindsql-cli

conformance conformance-sample: CORPUS ?= $(error name the folder of SQLite's sqllogictest files with CORPUS=DIR)

conformance:
	cargo run --locked --release --bin hindsql -- $(SQLITE_RATES) "$(CORPUS)"

conformance-sample:
	cargo run --locked --bin hindsql -- $(SQLITE_RATES) $(SAMPLE:%="$(CORPUS)/%")

interop: $(INTEROP)/ready
	cargo build --locked
	VIRTUAL_ENV=$(abspath $(INTEROP)) $(INTEROP)/bin/maturin develop --locked --strip -m crates/hindsql-python/Cargo.toml
	@command -v minio >/dev/null || { echo "minio is not on the PATH; docs/operations.md says how to get it"; exit 1; }
	HINDSQL=$(abspath $(TARGET))/debug/hindsql $(INTEROP)/bin/python -B -m pytest -q -p no:cacheprovider interop

lint-python: $(INTEROP)/ready
	$(INTEROP)/bin/ruff check --no-cache bench interop crates
	$(INTEROP)/bin/ruff format --no-cache --check bench interop crates
	$(INTEROP)/bin/mypy --cache-dir $(TARGET)/mypy bench crates/hindsql-python/hindsql.pyi

bench: $(PEERS)/ready
	cargo build --locked --release --bins --examples
	$(PEERS)/bin/uv pip install --quiet --reinstall --python $(PEERS)/bin/python crates/hindsql-python
	$(BENCH) bench/snapshot.py $(BENCH_FLAGS) --peers duckdb,delta-rs,dbt
	$(BENCH) bench/snapshot.py $(BENCH_FLAGS) --peers duckdb,delta-rs --strategy check
	$(BENCH) bench/snapshot.py $(BENCH_FLAGS) --peers duckdb,delta-rs --key uuid
	$(BENCH) bench/snapshot_shapes.py $(BENCH_FLAGS)
	$(BENCH) bench/history.py $(BENCH_FLAGS)
	$(BENCH) bench/history.py $(BENCH_FLAGS) --key uuid
	$(BENCH) bench/replacing.py $(BENCH_FLAGS) --peers clickhouse,duckdb
	$(BENCH) bench/replacing.py $(BENCH_FLAGS) --shape sparse
	$(BENCH) bench/replacing.py $(BENCH_FLAGS) --shape uuid
	$(BENCH) bench/replacing.py $(BENCH_FLAGS) --shape composite
	$(BENCH) bench/replacing.py $(BENCH_FLAGS) --shape wide --rows 2000000 --batch-rows 10000
	$(BENCH) bench/replacing_stream.py $(BENCH_FLAGS)
	$(BENCH) bench/scale.py $(BENCH_FLAGS)
	$(BENCH) bench/interfaces.py $(BENCH_FLAGS)
	$(BENCH) bench/queries.py $(BENCH_FLAGS)
	$(BENCH) bench/breadth.py $(BENCH_FLAGS)
	$(BENCH) bench/breadth.py $(BENCH_FLAGS) --rows 20000
	$(BENCH) bench/project_rows.py $(BENCH_FLAGS)
	$(BENCH) bench/project.py $(BENCH_FLAGS) --build
	$(BENCH) bench/project.py $(BENCH_FLAGS) --build --alone --models 20000

$(INTEROP)/ready: interop/requirements.txt
	python3 -m venv $(INTEROP)
	$(INTEROP)/bin/pip install --quiet -r $<
	touch $@

$(PEERS)/ready: bench/requirements.txt bench/overrides.txt
	python3 -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet uv
	$(PEERS)/bin/uv pip install --quiet --python $(PEERS)/bin/python -r $< --override bench/overrides.txt
	touch $@
