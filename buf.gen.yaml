version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=hookfleet.dev/hookfleet
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: module=hookfleet.dev/hookfleet
