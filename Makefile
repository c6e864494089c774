# make demo [TEXT=file-or-folder] [NGRAM=2] [PREFIX=ali]   count words through a fail-over
# make fraud [MISCOUNT=1]                                   Kafka to Iceberg, through a kill and a split
# make cluster                                              run etcd, S3, brokers and an example
# make test                                                 lint, check types and run the tests
# make test-long                                            run the tests that make test leaves out
# make chaos [SEED=1] [MINUTES=5]                           inject faults, and check the promises
# make chaos-connectors [SEED=1] [FAULTS=100]               the same for Kafka and PostgreSQL
# make soak [MINUTES=30]                                    check that resource use stays flat
# make fuzz [MINUTES=5]                                     fuzz the parsers
# make bench                                                run the benchmarks
# make oldest                                               smoke-test the oldest libraries allowed
# make releases                                             run the first release's examples and manual
# make grammars                                             put the SQL of topics ddl to its engines' parsers
# make sparks [SPARK="4.0 4.1 newest none"]                 run the Spark tests on each Spark
# make protos                                               regenerate code from the .proto files
# Add PYTHON=path to choose the interpreter that .venv is created from.

BIN := .venv/bin
WITH_TOOLS := $(BIN)/python scripts/with_tools.py
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

# The user's text travels in the environment, so that neither make nor the shell expands it.
# PREFIX counts only on the command line, as many environments set it to an install location.
unexport TEXT NGRAM PREFIX
export DEMO_TEXT := $(value TEXT)
export DEMO_NGRAM := $(value NGRAM)
export DEMO_PREFIX := $(if $(filter command line,$(origin PREFIX)),$(value PREFIX))

# Without bytecode, each of the many servers that tests start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo fraud cluster test test-long lint chaos chaos-connectors soak fuzz bench oldest releases sparks grammars protos
.NOTPARALLEL:

demo: .venv/installed
	@exec $(WITH_TOOLS) java -- $(BIN)/python -m examples.word_count.demo \
		$${DEMO_TEXT:+"--text=$$DEMO_TEXT"} \
		$${DEMO_NGRAM:+"--ngram=$$DEMO_NGRAM"} \
		$${DEMO_PREFIX:+"--prefix=$$DEMO_PREFIX"}

fraud: .venv/installed-kafka .venv/installed-postgres
	@exec $(WITH_TOOLS) java mvn postgres -- $(BIN)/python -m examples.fraud.demo \
		$${MISCOUNT:+--miscount}

cluster: .venv/installed
	@exec $(WITH_TOOLS) etcd weed -- $(BIN)/python scripts/local_cluster.py

# Three workers, as many tests mostly wait. The runs under faults go last and alone: beside other
# work, their short leases could run out.
define pytest
	$(WITH_TOOLS) java mvn etcd postgres weed azurite-blob docker-compose kubectl chromium \
		chromedriver -- \
		$(BIN)/python -m pytest -m '$(1)' -p tests.support.grouping -n 3 --dist loadgroup \
		--ignore tests/chaos/test_runs.py
	$(WITH_TOOLS) etcd weed -- $(BIN)/python -m pytest -m '$(1)' tests/chaos/test_runs.py
	@$(BIN)/python -m tests.support.go_notice
endef

test: lint
	$(call pytest,not long)

test-long: .venv/installed-dev
	$(call pytest,long)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/installed-dev
	@exec $(WITH_TOOLS) etcd weed -- $(BIN)/python -m tests.chaos \
		$${SEED:+"--seed=$$SEED"} $${MINUTES:+"--minutes=$$MINUTES"}

chaos-connectors: .venv/installed-dev
	@exec $(WITH_TOOLS) java mvn etcd postgres -- $(BIN)/python -m tests.connectors.chaos \
		$${SEED:+"--seed=$$SEED"} $${FAULTS:+"--faults=$$FAULTS"}

soak: .venv/installed-dev
	@exec $(WITH_TOOLS) etcd weed -- $(BIN)/python -m tests.soak $${MINUTES:+"--minutes=$$MINUTES"}

fuzz: .venv/installed-dev .venv/installed-fuzz
	@exec $(BIN)/python -m tests.fuzz $${MINUTES:+"--minutes=$$MINUTES"}

bench: .venv/installed-bench
	@exec $(WITH_TOOLS) java mvn etcd postgres -- $(BIN)/python -m bench

oldest: .venv/installed
	@exec $(WITH_TOOLS) java etcd postgres weed azurite-blob -- $(BIN)/python scripts/oldest.py

releases: .venv/installed-dev
	@exec $(WITH_TOOLS) java etcd postgres -- $(BIN)/python -m pytest -s tests/releases/longer.py

grammars: .venv/installed-grammars
	@exec $(WITH_TOOLS) java -- $(BIN)/python -m pytest tests/cli/gazctl/test_ddl_grammars.py

sparks: .venv/installed-dev
	@exec $(WITH_TOOLS) java etcd weed -- $(BIN)/python scripts/sparks.py $$SPARK

protos: .venv/installed-dev
	$(BIN)/python scripts/generate_protos.py

.venv/installed: pyproject.toml constraints.txt
	@sh scripts/create_venv.sh
	@echo "Installing into .venv. The first time takes a few minutes."
	@$(INSTALL) .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt
	@sh scripts/create_venv.sh
	@echo "Installing into .venv, with the $* extra. The first time takes a few minutes."
	@$(INSTALL) '.[$*]'
	@touch $@ .venv/installed
