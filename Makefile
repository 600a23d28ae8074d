# One set of flags for builds, tests and releases, so that they share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(GOFLAGS) -trimpath)

.PHONY: build
build: ## Build every binary into bin/
	go build -o bin/ ./hub/cmd/... $(wildcard ./agent/cmd/* ./test/devfleet/cmd/*)
