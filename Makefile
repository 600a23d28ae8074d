# One set of flags for builds, tests and releases, so that they share Go's build cache.
# grpcnotrace leaves out gRPC's debug pages, whose templates make the linker keep every unused method.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(GOFLAGS) -trimpath -tags=grpcnotrace)

VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/charts/hookfleet-agent/Chart.yaml)
DIST ?= dist
CORPUS ?= ../shared/corpus/kubescape
N ?= 10000
SEED ?= 1
DURATION ?= 45s
OLDEST_KUBERNETES := 1.30.3

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hookfleet
BUF := $(CACHE)/buf-1.66.0/bin/buf
HELM := $(CACHE)/kubernetes-helm-4.2.0/bin/helm
LINT := $(CACHE)/golangci-lint-2.12.2/bin/golangci-lint
NODE_RUNTIME := $(CACHE)/node-runtime

# golangci-lint keys its cache by content but stores absolute paths, so checkouts cannot share one.
export GOLANGCI_LINT_CACHE := $(CACHE)/lint$(CURDIR)

.DEFAULT_GOAL := build
.NOTPARALLEL:
.PHONY: help build install demo image dist test test-node test-node-options test-faults conformance bench-admission bench-fleet \
	bench-interfaces generate check-generated lint clean browser

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 18

build: ## Build every binary into bin/
	go build -o bin/ ./hub/cmd/... ./agent/cmd/... ./test/devfleet/cmd/...

install: ## Install hubctl, the hub and the agent with go install
	go install ./hub/cmd/... ./agent/cmd/...

demo: build ## Run a hub and two real API servers, and show a denial
	@bin/devfleet --dir .demo --members 2 --demo

image: PLATFORMS ?= linux/amd64,linux/arm64
image: ## Build the images into dist/, or push them to REGISTRY
	go run ./deploy/release image --version $(VERSION) --platforms $(PLATFORMS) --out $(DIST) --registry "$(REGISTRY)"

dist: PLATFORMS ?= linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64
dist: $(HELM) ## Build the release archives, charts and checksums into dist/
	$(HELM) package deploy/charts/* --version $(VERSION) --app-version $(VERSION) --destination $(DIST)
	go run ./deploy/release dist --version $(VERSION) --platforms $(PLATFORMS) --out $(DIST)

# The tests run binaries that go test's cache does not know of.
test: build $(HELM) browser ## Run the unit and end-to-end tests, and the core ones on the oldest Kubernetes too
	go test -count=1 -timeout 25m -parallel 3 ./...
	KUBERNETES_VERSION=$(OLDEST_KUBERNETES) go test -count=1 ./test/e2e -run 'TestOneMember|TestPolicyReaches'

test-node: SKIP ?= TestChartsOnARealNode/plain_manifests|TestChartsOnARealNode/host_network
test-node: build $(HELM) $(NODE_RUNTIME) ## Install the charts on a real kubelet, and fill a disk (Linux, root, cgroup v1)
	rm -rf bin/images
	$(MAKE) image DIST=bin/images PLATFORMS=linux/$(shell go env GOARCH)
	go run ./test/kube/fetch
	PATH="$(dir $(HELM)):$$PATH" NODE_RUNTIME=$(NODE_RUNTIME) NODE_IMAGES=$(CURDIR)/bin/images \
		go test -count=1 -timeout 15m -v -tags grpcnotrace,node -exec $(CURDIR)/test/node/sandbox ./test/e2e \
		-run 'TestChartsOnARealNode|TestAFullDisk' -skip '$(SKIP)'

test-node-options: ## test-node, and also the plain manifests, the host network, a proxy and an external etcd
	$(MAKE) test-node SKIP=

test-faults: build ## Run the fault campaign with SEED for DURATION
	go run ./test/faults -seed $(SEED) -duration $(DURATION)

conformance: build ## Compare verdicts with a real API server's, on CORPUS
	go run ./test/conformance -corpus $(CORPUS)

bench-admission: build ## Measure the cost of a review, with policies from CORPUS
	go run ./test/bench/admission -corpus $(CORPUS)

bench-fleet: build ## Measure a push to N simulated clusters
	go run ./test/bench/fleet -n $(N)

bench-interfaces: build ## Time each hubctl command and API call with N clusters, and a cluster of 1,000 nodes
	go run ./test/bench/fleet -interfaces -n $(N)
	go run ./test/bench/fleet -nodes

generate: $(BUF) $(HELM) ## Regenerate code, plain manifests and reference pages
	$(BUF) generate
	$(BUF) build -o - | go run ./test/schema >docs/fleetpolicy.schema.json
	go run ./hub/internal/cli/reference >docs/commands.md
	$(HELM) template hookfleet deploy/charts/hookfleet-agent --namespace hookfleet-system \
		--set 'hubs={hub.example.com:7443}' >deploy/manifests/hookfleet-agent.yaml
	$(HELM) template hookfleet-hub deploy/charts/hookfleet-hub --namespace hookfleet-hub \
		--set 'advertise={hub.example.com:7443}' >deploy/manifests/hookfleet-hub.yaml

check-generated: ## Fail if make generate would change anything
	@before=$$(.ci/tree-id) && $(MAKE) generate && git diff --stat --exit-code "$$before" "$$(.ci/tree-id)"

lint: $(BUF) $(HELM) $(LINT) ## Run every linter
	$(BUF) lint
	$(HELM) lint --quiet deploy/charts/hookfleet-hub
	$(HELM) lint --quiet deploy/charts/hookfleet-agent --set 'hubs={hub.example.com:7443}'
	go vet -tags grpcnotrace,node ./...
	$(LINT) run
	cd test/bench/fleet/xds && go vet ./... && $(LINT) run
	cd hub/internal/dashboard && npm ci --no-audit --no-fund && npm run --silent check

clean: ## Remove what the other targets built
	rm -rf bin dist .demo

# conda-forge's builds take seconds. Without micromamba a tool is built from its Go module, which takes minutes.
$(BUF): MODULE := github.com/bufbuild/buf/cmd/buf
$(HELM): MODULE := helm.sh/helm/v4/cmd/helm
$(LINT): MODULE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(BUF) $(HELM) $(LINT): RELEASE = $(notdir $(patsubst %/bin,%,$(@D)))
$(BUF) $(HELM) $(LINT): NUMBER = $(lastword $(subst -, ,$(RELEASE)))
$(BUF) $(HELM) $(LINT):
ifneq ($(shell command -v micromamba),)
	micromamba create --yes --quiet --override-channels --channel conda-forge --prefix $(CACHE)/$(RELEASE) \
		$(subst -$(NUMBER),=$(NUMBER),$(RELEASE))
else
	GOBIN=$(@D) go install $(MODULE)@v$(NUMBER)
endif

# Where Chromium cannot be installed unasked, the dashboard's tests say how.
browser:
	@if [ -z "$$CHROMIUM" ] && ! command -v chromium >/dev/null && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium >/dev/null; fi

$(NODE_RUNTIME):
	test/node/fetch-runtime $@
