version: "2"
run:
  timeout: 15m
  build-tags: [grpcnotrace, node]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        hub:
          files: ["${base-path}/hub/**"]
          deny:
            - {pkg: hookfleet.dev/hookfleet/agent, desc: hub and agent share only pkg}
        agent:
          files: ["${base-path}/agent/**"]
          deny:
            - {pkg: hookfleet.dev/hookfleet/hub, desc: hub and agent share only pkg}
        pkg:
          files: ["${base-path}/pkg/**"]
          deny:
            - {pkg: hookfleet.dev/hookfleet/hub, desc: pkg stands below hub and agent}
            - {pkg: hookfleet.dev/hookfleet/agent, desc: pkg stands below hub and agent}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
