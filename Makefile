# One set of flags for builds, tests and releases, so that they share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(GOFLAGS) -trimpath)

CORPUS ?= ../shared/corpus/kubescape
N ?= 10000
SEED ?= 1
DURATION ?= 45s

BUF_VERSION := 1.66.0
LINT_VERSION := 2.12.2
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hookfleet
TOOLS := $(CACHE)/tools-buf$(BUF_VERSION)-lint$(LINT_VERSION)/bin

.DEFAULT_GOAL := build
.PHONY: help build install demo test conformance test-faults bench-admission bench-fleet generate check-generated lint clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 18

build: ## Build every binary into bin/
	go build -o bin/ ./hub/cmd/... $(wildcard ./agent/cmd/* ./test/devfleet/cmd/*)

install: ## Install hubctl, the hub and the agent with go install
	go install ./hub/cmd/... ./agent/cmd/...

demo: build ## Run a hub and two real API servers, and show a denial
	@bin/devfleet --dir .demo --members 2 --demo

test: build ## Run the unit and end-to-end tests
	go test -timeout 25m -parallel 3 ./...

conformance: build ## Compare verdicts with a real API server's, on CORPUS
	go run ./test/conformance -corpus $(CORPUS)

test-faults: build ## Run the fault campaign with SEED for DURATION
	go run ./test/faults -seed $(SEED) -duration $(DURATION)

bench-admission: build ## Measure the cost of a review, with policies from CORPUS
	go run ./test/bench/admission -corpus $(CORPUS)

bench-fleet: build ## Measure a push to N simulated clusters
	go run ./test/bench/fleet -n $(N)

generate: $(TOOLS)/buf ## Regenerate code and reference pages
	$(TOOLS)/buf generate
	PATH="$(TOOLS):$$PATH" go generate ./...

check-generated: ## Fail if make generate would change anything
	@before=$$(.ci/tree-id) && $(MAKE) generate && git diff --stat --exit-code "$$before" "$$(.ci/tree-id)"

lint: $(TOOLS)/buf $(TOOLS)/golangci-lint ## Run every linter
	$(TOOLS)/buf lint
	go vet ./...
	$(TOOLS)/golangci-lint run

clean: ## Remove what the other targets built
	rm -rf bin dist .demo

# conda-forge's builds take seconds; building the tools takes minutes.
$(TOOLS)/buf $(TOOLS)/golangci-lint:
ifneq ($(shell command -v micromamba),)
	micromamba create --yes --quiet --prefix $(dir $(TOOLS)) --override-channels --channel conda-forge \
		buf=$(BUF_VERSION) golangci-lint=$(LINT_VERSION)
else
	GOBIN=$(TOOLS) go install github.com/bufbuild/buf/cmd/buf@v$(BUF_VERSION)
	GOBIN=$(TOOLS) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)
endif
