TOOLS := test/support/tools.sh
TSX := node --import=tsx

.PHONY: build image lint test demo bench tools
.NOTPARALLEL:

build:
	@$(TOOLS) npm
	@node build.js

# make image [BASE=docker.io/library/node:24-trixie-slim]
image: build
	@$(TOOLS) packages
	@test/support/cluster/images.sh product

lint:
	@$(TOOLS) npm
	npm run --silent lint

# make test [ONLY='test/cluster/harness.test.ts ...'] [MATCH='*part of a title*']
test: tools build
	@$(TSX) test/support/run-tests.ts $(ONLY)

demo: build
	@$(TSX) test/support/demo.ts

# make bench [ARGS='agent webhook']
bench: tools build
	@$(TOOLS) bench
	@flock /run/lock/kube-detour-bench.lock $(TSX) test/bench/main.ts $(ARGS)

tools:
	@$(TOOLS)
